package gguf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

const (
	// patience is how long a server may take to answer, and then to send each piece.
	patience = 10 * time.Second
	// maxRemoteTime is the limit for a whole model.
	maxRemoteTime = 5 * time.Minute

	huggingFace = "huggingface.co"
)

var (
	scheme          = regexp.MustCompile(`^\s*[A-Za-z][A-Za-z0-9+.-]*://`)
	huggingFacePage = regexp.MustCompile(`^(/[^/]+/[^/]+)/blob/`)
)

// A ServerError is a fault of the network or the server, not of the model or its URL.
type ServerError struct{ message string }

func (e *ServerError) Error() string { return e.message }

func serverErrorf(format string, args ...any) error {
	return &ServerError{fmt.Sprintf(format, args...)}
}

// readRemote copies each shard's header into a sparse file of the shard's size,
// since the parser takes no reader. Its own client would put the URL into
// errors, wait minutes on a stall and send HEAD, which signed URLs refuse.
func readRemote(ctx context.Context, location string, client *http.Client, patience time.Duration) (*Header, error) {
	address, err := parseURL(location)
	if err != nil {
		return nil, err
	}
	defer client.CloseIdleConnections()
	ctx, cancel := context.WithTimeoutCause(ctx, maxRemoteTime, serverErrorf("the header did not arrive in %s; download the file instead", maxRemoteTime))
	defer cancel()
	dir, err := os.MkdirTemp("", "benchd-gguf-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	shards := Shards(address.EscapedPath())
	copies := Shards(filepath.Join(dir, fmt.Sprintf("header-00001-of-%05d.gguf", len(shards))))
	if len(shards) == 1 {
		copies[0] = filepath.Join(dir, "header.gguf")
	}
	left := fullAllowance
	for i, escaped := range shards {
		shard := *address
		shard.RawPath = escaped
		shard.Path, _ = url.PathUnescape(escaped) // it came from EscapedPath
		source := &rangeReader{ctx: ctx, client: client, address: &shard, patience: patience}
		if err := copyHeader(copies[i], source, &left); err != nil {
			return nil, shardError(shown(&shard), i, len(shards), err)
		}
	}
	return decode(shown(address), copies[0])
}

func copyHeader(path string, source *rangeReader, left *allowance) error {
	defer source.endRange()
	// The first range tells the size.
	if err := source.nextRange(); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := measure(io.TeeReader(source, file), source.size, left); err != nil {
		return err
	}
	return file.Truncate(source.size)
}

// parseURL never repeats a URL that it refuses: nobody can tell which part is secret.
func parseURL(location string) (*url.URL, error) {
	address, err := url.Parse(strings.TrimSpace(location))
	switch {
	case err != nil || address.Host == "":
		return nil, errors.New("the model's URL is malformed; write special characters in a password as %XX")
	case address.Scheme != "http" && address.Scheme != "https":
		return nil, fmt.Errorf("a model's URL must be http or https, not %s", address.Scheme)
	case address.Host == huggingFace:
		// The address of a file's page is the one that people copy.
		address.Path = huggingFacePage.ReplaceAllString(address.Path, "$1/resolve/")
	}
	return address, nil
}

// shown keeps the host and the file's name. A token may be in any other part.
func shown(address *url.URL) string {
	dir, file := path.Split(address.Path)
	if len(dir) > 1 {
		file = "…/" + file
	}
	if !strings.HasSuffix(strings.ToLower(file), ".gguf") {
		file = "…"
	}
	return address.Scheme + "://" + address.Host + "/" + file
}

// NewClient returns one that takes no secret along on a redirect to another host.
func NewClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxResponseHeaderBytes: 1 << 20},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			// The referrer would carry the query to the next host.
			next.Header.Del("Referer")
			if next.URL.Host != earlier[0].URL.Host {
				next.Header.Del("Authorization")
			}
			switch {
			case len(earlier) >= 10:
				return serverErrorf("the server redirects in a loop")
			case earlier[0].URL.Scheme == "https" && next.URL.Scheme != "https":
				return serverErrorf("the server redirects from https to a connection that is not private")
			}
			return nil
		},
	}
}
