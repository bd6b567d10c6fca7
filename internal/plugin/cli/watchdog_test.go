package cli

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
)

// kubeconfigFor starts a server, and returns a kubeconfig for it with the given user.
func kubeconfigFor(t *testing.T, user string, handler http.HandlerFunc) string {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "config")
	lo.Must0(os.WriteFile(path, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}], users: [{name: u, user: %s}]}`, server.URL, user), 0o600))
	return path
}

func TestEveryCommandGivesUpOnAHungServer(t *testing.T) {
	for _, args := range []string{"why -A", "why web", "why nodes", "plan --delete nodepool/main", "check", "zones"} {
		config := kubeconfigFor(t, "{token: t}", func(_ http.ResponseWriter, r *http.Request) {
			select {
			case <-r.Context().Done():
			case <-time.After(time.Minute):
			}
		})
		got := execute(t, nil, "", append(strings.Fields(args), "--kubeconfig", config, "--request-timeout", "400ms")...)
		NewWithT(t).Expect(got).To(And(HaveField("Code", exitFailed), HaveField("Stdout", ""), HaveField("Stderr", MatchRegexp(
			`^(Waiting for the API server, for up to 400ms .*\n)?error: the API server at \S+ did not answer within the --request-timeout of 400ms\n$`))), args)
	}
}

func TestAKubeconfigMayUseOIDC(t *testing.T) {
	claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp": %d}`, time.Now().Add(time.Hour).Unix()))
	token, presented := "e30."+claims+".c2ln", make(chan string, 100)
	config := kubeconfigFor(t, fmt.Sprintf(`{auth-provider: {name: oidc, config: {idp-issuer-url: "https://127.0.0.1", client-id: me, id-token: %s}}}`, token),
		func(w http.ResponseWriter, r *http.Request) {
			presented <- r.Header.Get("Authorization")
			w.WriteHeader(http.StatusForbidden)
		})
	got := execute(t, nil, "", "zones", "--kubeconfig", config)
	NewWithT(t).Expect(presented).To(Receive(Equal("Bearer "+token)), got.Stderr)
}

func TestACommandGivesUpOnASilentOIDCIssuer(t *testing.T) {
	over := make(chan struct{})
	issuer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		select {
		case <-over:
		case <-time.After(10 * time.Second):
		}
	}))
	defer issuer.Close()
	defer close(over)
	config := kubeconfigFor(t, fmt.Sprintf(`{auth-provider: {name: oidc, config: {idp-issuer-url: %q, client-id: me, refresh-token: r}}}`, issuer.URL), http.NotFound)
	got := execute(t, nil, "", "zones", "--kubeconfig", config, "--request-timeout", "400ms")
	NewWithT(t).Expect(got).To(And(HaveField("Code", exitFailed), HaveField("Stderr", HaveSuffix(
		"error: the OIDC issuer at %s did not answer within the --request-timeout of 400ms\n", issuer.URL))))
}
