package gguf

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// secret stands in every part of a URL that can carry one.
const secret = "s3cret"

func secretURL(server *httptest.Server, file string) string {
	return strings.Replace(server.URL, "//", "//"+secret+":"+secret+"@", 1) + "/" + secret + "/" + file + "?token=" + secret + "#" + secret
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func filesOf(dir string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(w, r, filepath.Join(dir, filepath.Base(r.URL.Path)))
	}
}

type countingWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

func TestLittleMoreThanTheHeaderIsFetched(t *testing.T) {
	for _, tokens := range []int{3, 700_000} {
		dir := t.TempDir()
		header, _ := sample(tokens).Header()
		sample(tokens).Write(t, filepath.Join(dir, "model.gguf"))
		var sent, requests atomic.Int64
		server := serve(t, func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			filesOf(dir)(countingWriter{w, &sent}, r)
		})
		h, err := Read(t.Context(), server.URL+"/model.gguf")
		if err != nil || !cmp.Equal(h.Tensors, sampleTensors, anyOffset) {
			t.Fatalf("%+v, %v", h, err)
		}
		server.Close()
		t.Logf("a header of %d bytes in a file of %d GB: %d bytes in %d requests", len(header), h.Size>>30, sent.Load(), requests.Load())
		if sent.Load() > int64(len(header)+max(len(header)/4, 128<<10)) || requests.Load() > 25 {
			t.Error("that is too much")
		}
	}
}

func TestCredentialsReachEachShardAndNoOtherHost(t *testing.T) {
	dir, temporary := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temporary)
	t.Setenv("HF_TOKEN", secret)
	shards := sample(3).WriteShards(t, filepath.Join(dir, "a model.gguf"), 1, 2)
	storage := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if request := fmt.Sprint(r.URL, r.Header); strings.Contains(request, secret) || r.Header.Get("Authorization") != "" {
			t.Errorf("the second host got %s", request)
		}
		filesOf(dir)(w, r)
	})
	hub := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != secret || r.URL.Query().Get("token") != secret {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.Redirect(w, r, storage.URL+"/"+filepath.Base(r.URL.EscapedPath()), http.StatusFound)
	})
	location := secretURL(hub, "a%20model-00002-of-00003.gguf")
	h, err := Read(t.Context(), location)
	if err != nil || !cmp.Equal(h.Tensors, sampleTensors, anyOffset) || h.Name != hub.URL+"/…/a model-00002-of-00003.gguf" {
		t.Fatalf("%+v, %v", h, err)
	}
	if err := os.Remove(shards[2]); err != nil {
		t.Fatal(err)
	}
	_, err = Read(t.Context(), location)
	refused(t, err, "model-00003-of-00003.gguf: shard 3 of 3 is missing", "404")
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("%v is left behind", left)
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestTheTokenOfHuggingFaceGoesOnlyThere(t *testing.T) {
	t.Setenv("HF_TOKEN", secret)
	for location, want := range map[string]string{
		"https://huggingface.co/a/b/blob/main/m.gguf": "/a/b/resolve/main/m.gguf Bearer " + secret,
		"http://huggingface.co/m.gguf":                "/m.gguf ",
		"https://huggingface.co.test/a/b/blob/m.gguf": "/a/b/blob/m.gguf ",
	} {
		var got string
		offline := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			got = r.URL.Path + " " + r.Header.Get("Authorization")
			return nil, io.EOF
		})}
		if _, err := readRemote(t.Context(), location, offline, patience); err == nil || got != want {
			t.Errorf("%s asked for %q, want %q", location, got, want)
		}
	}
}

func TestBadServersGetAClearErrorWithoutTheSecret(t *testing.T) {
	dir := t.TempDir()
	header, size := sample(20_000).Header()
	sample(20_000).Write(t, filepath.Join(dir, "model.gguf"))
	begin := func(w http.ResponseWriter, from int) {
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, leastRange-1, size))
		w.WriteHeader(http.StatusPartialContent)
		_, _ = w.Write(header[:100])
		w.(http.Flusher).Flush()
	}
	cut, absurd := write(t, header, size/2), write(t, hostileHeaders()["claims 10000000000 tensors"], size)
	var version atomic.Int64
	for _, c := range []struct {
		want        string
		serverFault bool
		handler     http.HandlerFunc
	}{
		{"ignores range requests", true, func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del("Range")
			filesOf(dir)(w, r)
		}},
		{"stalled", true, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }},
		{"stalled", true, func(w http.ResponseWriter, r *http.Request) {
			begin(w, 0)
			<-r.Context().Done()
		}},
		{"stalled", true, func(w http.ResponseWriter, r *http.Request) {
			begin(w, 0)
			for at := 100; r.Context().Err() == nil; at++ {
				_, _ = w.Write(header[at : at+1])
				w.(http.Flusher).Flush()
				time.Sleep(10 * time.Millisecond)
			}
		}},
		{"broke off", true, func(w http.ResponseWriter, _ *http.Request) { begin(w, 0) }},
		{"another range", true, func(w http.ResponseWriter, _ *http.Request) { begin(w, 7) }},
		{"changed on the server", true, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("ETag", fmt.Sprintf(`"%d"`, version.Add(1)))
			filesOf(dir)(w, r)
		}},
		{"in a loop", true, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.String(), http.StatusFound) }},
		{"does not speak http", true, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/%zz?token="+secret)
			w.WriteHeader(http.StatusFound)
		}},
		{"503 Service Unavailable", true, func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, r.URL.String(), http.StatusServiceUnavailable)
		}},
		{"403 Forbidden; put the credentials", false, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }},
		{"cut short", false, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, cut) }},
		{"claims 10000000000 tensors", false, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, absurd) }},
	} {
		t.Run(c.want, func(t *testing.T) {
			server, wait := serve(t, c.handler), time.Minute
			if c.want == "stalled" {
				wait = 200 * time.Millisecond
			}
			_, err := readRemote(t.Context(), secretURL(server, "model.gguf"), NewClient(), wait)
			refused(t, err, server.URL+"/…/model.gguf: ", c.want)
			if _, serverFault := errors.AsType[*ServerError](err); serverFault != c.serverFault || strings.Contains(fmt.Sprint(err), secret) {
				t.Errorf("%#v", err)
			}
		})
	}
}

func TestURLsThatLeadNowhereAreNotRepeated(t *testing.T) {
	untrusted := httptest.NewTLSServer(nil)
	defer untrusted.Close()
	closed := serve(t, nil)
	closed.Close()
	for location, want := range map[string]string{
		secretURL(closed, secret):              "/…: dial tcp",
		secretURL(untrusted, "model.gguf"):     "certificate",
		"https://me:" + secret + "%@/m.gguf":   "malformed",
		"s3://me:" + secret + "@bucket/m.gguf": "http or https, not s3",
	} {
		_, err := Read(t.Context(), location)
		if refused(t, err, want); strings.Contains(fmt.Sprint(err), secret) {
			t.Error(err)
		}
	}
}
