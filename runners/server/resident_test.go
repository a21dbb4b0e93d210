package server

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/receipts/formats"
)

func TestASideThatHangsLeavesTheOtherItsResult(t *testing.T) {
	t.Parallel()
	var sides [2]*side
	for i := range sides {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, _ = io.Copy(io.Discard, r.Body); i == 1 {
				<-r.Context().Done()
			}
			fmt.Fprint(w, `{"timings": {"predicted_n": 3, "predicted_ms": 10}}`)
		}))
		defer server.Close()
		sides[i] = &side{client: newClient(server.URL, ""), values: map[string]float64{}, samples: map[string][]float64{}}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	alternate(ctx, sides, []formats.LlamaBenchTest{{Generated: 4}}, rand.New(rand.NewPCG(1, 2)))
	if sides[0].fault != nil || sides[0].values["tg4"] == 0 || !strings.Contains(fmt.Sprint(sides[1].fault), "it hung") {
		t.Errorf("the faults are %v and %v", sides[0].fault, sides[1].fault)
	}
}
