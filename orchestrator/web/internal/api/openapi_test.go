package api

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/google/go-cmp/cmp"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

func loadDocument(t *testing.T) *openapi3.T {
	t.Helper()
	doc, err := openapi3.NewLoader().LoadFromData(document)
	if err == nil {
		err = doc.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func TestTheDocumentHasExactlyTheRoutes(t *testing.T) {
	type description struct {
		Parameters []string
		Status     int
		NeedsToken bool
	}
	served, documented := map[string]description{}, map[string]description{}
	for _, route := range routes() {
		served[route.method+" "+route.path] = description{route.parameters, route.status, route.method != http.MethodGet}
	}
	for path, item := range loadDocument(t).Paths.Map() {
		for method, operation := range item.Operations() {
			d := description{NeedsToken: operation.Security != nil}
			for _, parameter := range operation.Parameters {
				if parameter.Value.In == openapi3.ParameterInQuery {
					d.Parameters = append(d.Parameters, parameter.Value.Name)
				}
			}
			for _, status := range []int{http.StatusOK, http.StatusAccepted} {
				if operation.Responses.Status(status) != nil {
					d.Status = status
				}
			}
			documented[method+" "+path] = d
		}
	}
	if diff := cmp.Diff(served, documented); diff != "" {
		t.Errorf("-served +documented:\n%s", diff)
	}
}

// Real answers are held against the document too, but leave out what is empty.
func TestTheDocumentHasExactlyTheFields(t *testing.T) {
	schemas := loadDocument(t).Components.Schemas
	for name, value := range map[string]any{
		"Problem": Problem{}, "ReceiptPage": Page[receipts.Receipt]{}, "RunPage": Page[store.RunSummary]{}, "Run": Run{}, "Uploaded": Uploaded{},
		"Alert": receipts.Alert{}, "Triage": triage{}, "Submission": Submission{}, "Job": queue.Job{}, "Host": Host{},
	} {
		compareFields(t, name, reflect.TypeOf(value), schemas[name].Value)
	}
}

func compareFields(t *testing.T, where string, goType reflect.Type, schema *openapi3.Schema) {
	if len(schema.AllOf) == 1 {
		schema = schema.AllOf[0].Value
	}
	switch {
	case goType == reflect.TypeFor[time.Time](), goType == reflect.TypeFor[json.RawMessage]():
	case goType.Kind() == reflect.Pointer:
		compareFields(t, where, goType.Elem(), schema)
	case goType.Kind() == reflect.Slice && schema.Items != nil:
		compareFields(t, where, goType.Elem(), schema.Items.Value)
	case goType.Kind() == reflect.Struct:
		undescribed := maps.Clone(schema.Properties)
		for _, field := range reflect.VisibleFields(goType) {
			name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "" || name == "-" {
				continue
			}
			delete(undescribed, name)
			if property := schema.Properties[name]; property == nil {
				t.Errorf("openapi.yaml lacks %s.%s", where, name)
			} else if field.Type.Kind() == reflect.Pointer && options == "" && !property.Value.Nullable {
				t.Errorf("%s.%s can be null, and openapi.yaml does not say so", where, name)
			} else {
				compareFields(t, where+"."+name, field.Type, property.Value)
			}
		}
		if len(undescribed) > 0 {
			t.Errorf("%s has no %v, as openapi.yaml says", where, slices.Sorted(maps.Keys(undescribed)))
		}
	default:
		kinds := map[reflect.Kind]string{
			reflect.String: "string", reflect.Bool: "boolean", reflect.Int: "integer", reflect.Int64: "integer", reflect.Float64: "number", reflect.Map: "object",
		}
		if !schema.Type.Is(kinds[goType.Kind()]) {
			t.Errorf("%s is a %s, and in openapi.yaml %v", where, goType, schema.Type)
		}
	}
}

func FuzzQuery(f *testing.F) {
	f.Add("selector=quant%3DQ4*&limit=5&since=2026-12-01T02:30:00+01:00&margin=2&tag=a=b")
	f.Add("cursor=" + *pageOf([]int{}, &store.Position{At: new(time.Unix(1e9, 0)), ID: "a b"}).NextCursor)
	f.Fuzz(func(t *testing.T, query string) {
		p, err := readParameters(query, []string{"selector", "since", "limit", "cursor", "margin", "tag"})
		if err != nil {
			return
		}
		p.selector("selector")
		p.moment("since")
		p.tags()
		limit, margin, after := p.count("limit", 1, 1), p.margin(), p.cursor()
		if p.fault != nil {
			return
		}
		if limit < 1 || limit > LargestPage || margin != nil && !isPercentage(*margin) {
			t.Errorf("the limit %d and the margin %v are let through", limit, margin)
		}
		if after.ID != "" {
			again := parameters{values: url.Values{"cursor": {*pageOf([]int{}, &after).NextCursor}}}
			if diff := cmp.Diff(after, again.cursor()); diff != "" || again.fault != nil {
				t.Errorf("a cursor does not read back: %v\n%s", again.fault, diff)
			}
		}
	})
}
