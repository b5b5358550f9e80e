package web

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func fetch(path, etag string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(http.MethodGet, path, nil)
	request.Header.Set("If-None-Match", etag)
	response := httptest.NewRecorder()
	Handler().ServeHTTP(response, request)
	return response
}

func TestEveryFileIsServedWithItsTypeAndThePolicy(t *testing.T) {
	assets, err := fs.Glob(files, "assets/*")
	if err != nil || len(assets) == 0 {
		t.Fatalf("assets: %v, %v", assets, err)
	}
	for _, name := range append(assets, "") {
		response := fetch("/"+name, "")
		header := response.Header()
		if response.Code != http.StatusOK || header.Get("Content-Type") == "" {
			t.Errorf("/%s: status %d, type %q", name, response.Code, header.Get("Content-Type"))
		}
		if got := header.Get("Content-Security-Policy"); !strings.HasPrefix(got, "default-src 'none'") || strings.Contains(got, "unsafe") {
			t.Errorf("/%s: policy %q", name, got)
		}
	}
}

func TestAFileIsSentAgainOnlyIfItDiffers(t *testing.T) {
	etag := fetch("/assets/app.js", "").Header().Get("ETag")
	if code := fetch("/assets/app.js", etag).Code; code != http.StatusNotModified {
		t.Errorf("with its own tag: status %d", code)
	}
	if code := fetch("/assets/dom.js", etag).Code; code != http.StatusOK {
		t.Errorf("with another file's tag: status %d", code)
	}
}

func TestNothingElseIsServed(t *testing.T) {
	for _, path := range []string{"/assets", "/assets/", "/assets/../web.go", "/api.d.ts", "/missing"} {
		if code := fetch(path, "").Code; code != http.StatusNotFound {
			t.Errorf("%s: status %d", path, code)
		}
	}
}
