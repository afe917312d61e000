package advice

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestMistakesAreNamed(t *testing.T) {
	const backend = "elbowroom:9740"
	for endpoint, want := range map[Endpoint]string{
		{}:                                  "give a host and a port",
		{Backend: "elbowroom"}:              "give a host and a port",
		{Backend: ":9740"}:                  "give a host and a port",
		{Backend: "elbowroom:65536"}:        "give a host and a port",
		{Backend: "https://elbowroom:9740"}: "give a host and a port",
		{Backend: backend, CAFile: file(t, "secret")}:     "holds no certificate",
		{Backend: backend, CertFile: "a"}:                 "both certFile and keyFile",
		{Backend: backend, CertFile: "a", KeyFile: "b"}:   "certFile and keyFile: open a",
		{Backend: backend, ServerName: "a"}:               "no use without TLS",
		{Backend: backend, TokenFile: "/no/such/file"}:    "tokenFile: open /no/such/file",
		{Backend: backend, TokenFile: file(t, "\n")}:      "holds no token",
		{Backend: backend, TokenFile: file(t, "secreté")}: "holds no token",
	} {
		err := endpoint.Validate()
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v: got %v, want %q", endpoint, err, want)
		}
	}
	if err := (Endpoint{Backend: "[::1]:9740", TLS: true}).Validate(); err != nil {
		t.Error(err)
	}
}

func TestTheTokenIsTheFirstLineAsAnyEditorSavesIt(t *testing.T) {
	for _, content := range []string{"new", "new\nold\n", "\ufeffnew\r\nold", "\n  new \n"} {
		if token, err := (Endpoint{TokenFile: file(t, content)}).token(); token != "new" {
			t.Errorf("%q: got %q, %v", content, token, err)
		}
	}
}
