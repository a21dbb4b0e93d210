// Package hub gets GGUF files from a Hugging Face hub, into the cache that other programs share.
package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/runners/gguf"
)

// Prefix begins the name of a model on the hub.
const Prefix = "hf:"

const (
	// usualQuant is llama.cpp's choice too.
	usualQuant   = "Q4_K_M"
	patience     = 30 * time.Second
	largestIndex = 32 << 20
)

// A Name is hf:OWNER/REPO[@REVISION][:QUANT], where a file's name may take the quant's place.
type Name struct{ Repository, Revision, Quant string }

var (
	namePattern = regexp.MustCompile(`^hf:(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?(?::([\w./-]+))?$`)
	commitHash  = regexp.MustCompile(`^[0-9a-f]{40}$`)
	contentHash = regexp.MustCompile(`^[0-9a-f]{64}$`)
	ggufSuffix  = regexp.MustCompile(`(?i)[-_.]gguf$`)
)

// Parse reads a name.
func Parse(text string) (Name, error) {
	parts := namePattern.FindStringSubmatch(text)
	if parts == nil {
		return Name{}, fmt.Errorf("%q names no model on the hub; write hf:OWNER/REPO:QUANT, or hf:OWNER/REPO@REVISION:QUANT", text)
	}
	return Name{parts[1], cmp.Or(parts[2], "main"), parts[3]}, nil
}

// Model returns the model's name and its quant, as far as they are known without asking.
func (n Name) Model() (model, quant string) {
	if strings.HasSuffix(n.Quant, ".gguf") {
		return formats.SplitModelName(path.Base(n.Quant))
	}
	model, _ = formats.SplitModelName(ggufSuffix.ReplaceAllString(path.Base(n.Repository), "") + ".gguf")
	return model, strings.ToUpper(n.Quant)
}

// A Model is the files of one quant at one commit.
type Model struct {
	Name
	Commit string
	// Offline says why the commit is the one that was last downloaded, if the hub was not asked or did not answer.
	Offline string
	files   []file
}

type file struct {
	Name string `json:"rfilename"`
	LFS  struct {
		SHA256 string
		Size   int64
	}
}

func home() string {
	user, _ := os.UserHomeDir() // without one, it lies under the working folder
	return cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(user, ".cache")), "huggingface"))
}

func (n Name) folder() string {
	cache, _ := filepath.Abs(cmp.Or(os.Getenv("HF_HUB_CACHE"), filepath.Join(home(), "hub")))
	return filepath.Join(cache, "models--"+strings.ReplaceAll(n.Repository, "/", "--"))
}

func (m *Model) pathOf(f file) string {
	return filepath.Join(m.folder(), "snapshots", m.Commit, f.Name)
}

// Path returns where the model's first file is or will be.
func (m *Model) Path() string { return m.pathOf(m.files[0]) }

// Missing returns the size of the files that have to be downloaded.
func (m *Model) Missing() (bytes int64, some bool) {
	for _, f := range m.files {
		if _, err := os.Stat(m.pathOf(f)); err != nil {
			bytes, some = bytes+f.LFS.Size, true
		}
	}
	return bytes, some
}

// Resolve finds the commit and the files. Without the hub, it takes those that were downloaded last.
func Resolve(ctx context.Context, name Name) (*Model, error) {
	cached, err := name.inCache()
	switch offline := slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE"))); {
	case err == nil && (offline || commitHash.MatchString(name.Revision)):
		return cached, nil
	case offline:
		return nil, fmt.Errorf("%s is not in the Hugging Face cache, and HF_HUB_OFFLINE is set; unset it", name.Repository)
	}
	m, err := name.onHub(ctx)
	if _, away := errors.AsType[unreachable](err); away && cached != nil {
		cached.Offline = err.Error()
		return cached, nil
	}
	return m, err
}

func (n Name) inCache() (*Model, error) {
	ref, _ := os.ReadFile(filepath.Join(n.folder(), "refs", n.Revision)) // a commit has none
	m := &Model{Name: n, Commit: cmp.Or(strings.TrimSpace(string(ref)), n.Revision)}
	var all []file
	err := fs.WalkDir(os.DirFS(m.pathOf(file{})), ".", func(name string, _ fs.DirEntry, err error) error {
		all = append(all, file{Name: name})
		return err
	})
	if err == nil {
		m.files, err = n.choose(all)
	}
	if _, missing := m.Missing(); err != nil || missing {
		return nil, cmp.Or(err, fs.ErrNotExist)
	}
	return m, nil
}

func (n Name) onHub(ctx context.Context) (*Model, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	response, err := n.get(ctx, "api/models/"+n.Repository+"/revision/"+n.Revision+"?blobs=true", 0)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var index struct {
		SHA      string
		Siblings []file
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, largestIndex)).Decode(&index); err != nil || !commitHash.MatchString(index.SHA) {
		return nil, unreachable{fmt.Errorf("the hub's list of the files of %s cannot be read; check HF_ENDPOINT", n.Repository)}
	}
	m := &Model{Name: n, Commit: index.SHA}
	if m.files, err = n.choose(index.Siblings); err != nil {
		return nil, err
	}
	for _, f := range m.files {
		if !contentHash.MatchString(f.LFS.SHA256) || !filepath.IsLocal(f.Name) {
			return nil, fmt.Errorf("the hub gives no SHA-256 or no usable name for %q; download it yourself, and name its path", f.Name)
		}
	}
	return m, nil
}

// choose returns the shards of the one model that has the name's quant.
func (n Name) choose(all []file) ([]file, error) {
	quantOf := func(f file) string { _, quant := formats.SplitModelName(path.Base(f.Name)); return quant }
	firsts := lo.Filter(all, func(f file, _ int) bool {
		return strings.HasSuffix(f.Name, ".gguf") && gguf.Shards(f.Name)[0] == f.Name && !strings.Contains(strings.ToLower(f.Name), "mmproj")
	})
	chosen := lo.Filter(firsts, func(f file, _ int) bool {
		return f.Name == n.Quant || strings.EqualFold(quantOf(f), cmp.Or(n.Quant, usualQuant)) || n.Quant == "" && len(firsts) == 1
	})
	switch {
	case len(firsts) == 0:
		return nil, fmt.Errorf("%s has no GGUF file; name a repository that has, which often ends in -GGUF", n.Repository)
	case len(chosen) == 0:
		offered := lo.Uniq(lo.Map(firsts, func(f file, _ int) string { return cmp.Or(quantOf(f), f.Name) }))
		return nil, fmt.Errorf("%s has no %s; choose from %s", n.Repository, cmp.Or(n.Quant, usualQuant), strings.Join(offered, ", "))
	case len(chosen) > 1:
		return nil, fmt.Errorf("%s has several files of that quant; name one, as in hf:%[1]s:%s or hf:%[1]s:%[3]s", n.Repository, chosen[0].Name, chosen[1].Name)
	}
	var shards []file
	for _, name := range gguf.Shards(chosen[0].Name) {
		shard, found := lo.Find(all, func(f file) bool { return f.Name == name })
		if shards = append(shards, shard); !found {
			return nil, fmt.Errorf("%s lacks the shard %s", n.Repository, name)
		}
	}
	return shards, nil
}

// unreachable marks a fault of the network or the server, which another try may not have.
type unreachable struct{ error }

// get asks for what lies past an offset. Its errors hold no URL, since one that is signed is a secret.
func (n Name) get(ctx context.Context, resource string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/")+"/"+resource, nil)
	if err != nil {
		return nil, errors.New("HF_ENDPOINT is no URL")
	}
	saved, _ := os.ReadFile(filepath.Join(home(), "token")) // what "hf auth login" leaves
	if token := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(saved))); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := gguf.NewClient().Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return nil, unreachable{fmt.Errorf("the hub cannot be reached for %s: %w", n.Repository, withURL.Err)}
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	_ = response.Body.Close()
	switch response.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fmt.Errorf("%s does not exist, or is private or gated; check its name, accept its terms, and set HF_TOKEN to a token that may read it", n.Repository)
	case http.StatusNotFound:
		return nil, fmt.Errorf("the hub has no %s at %s, or not that file; check the name", n.Repository, n.Revision)
	}
	return nil, unreachable{fmt.Errorf("the hub answered %d for %s; try again later", response.StatusCode, n.Repository)}
}
