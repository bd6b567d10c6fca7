// Package release_test publishes the last commit, as the release workflow would, to stand-ins on loopback. It then
// deletes the checkout, and installs and runs what was published in each way that the docs give.
package release_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/tools"
)

const (
	module = "github.com/plumbline/plumbline"
	tag    = "v0.99.0"
	// Each other platform would compile all of Karpenter again.
	platform = runtime.GOOS + "_" + runtime.GOARCH
)

// published is the stand-in for GitHub.
type published struct {
	paths environment.Paths
	// repository is a bare clone with the tag, and downloads has a folder for each release.
	repository, downloads  string
	registry, downloadsURL string
	// keys holds cosign.key and cosign.pub.
	keys string
	// env is for every command.
	env []string
}

func TestRelease(t *testing.T) {
	tools.SkipUnlessRunBy(t, "test-release")
	if runtime.GOOS != "linux" {
		t.Skip("the image is for Linux, and this runs its controller")
	}
	p := openServers(t)
	p.publish(t)
	t.Run("image", p.testImage)
	t.Run("chart", p.testChart)
	t.Run("archive", p.testArchive)
	t.Run("go install", p.testGoInstall)
	t.Run("action", p.testAction)
	t.Run("comment", p.testPlanComment)
	t.Run("pre-commit", p.testPreCommit)
}

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func openServers(t *testing.T) *published {
	p := &published{paths: lo.Must(environment.FindPaths(t.Context())), repository: t.TempDir(), downloads: t.TempDir(), keys: t.TempDir()}
	p.registry = strings.TrimPrefix(serve(t, registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithReferrersSupport(true))), "http://")
	p.downloadsURL = serve(t, http.FileServer(http.Dir(p.downloads)))
	// Whatever tries to leave loopback, as for Sigstore's log, comes here and fails the test.
	proxy := serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		t.Errorf("something tried to reach %s", request.Host)
		w.WriteHeader(http.StatusForbidden)
	}))

	goEnv := func(name string) string {
		return strings.TrimSpace(string(lo.Must(exec.CommandContext(t.Context(), "go", "env", name).Output())))
	}
	p.env = []string{
		"HOME=" + t.TempDir(), "PATH=" + filepath.Join(goEnv("GOROOT"), "bin") + ":" + os.Getenv("PATH"),
		"HTTPS_PROXY=" + proxy, "HTTP_PROXY=" + proxy, "NO_PROXY=127.0.0.1", "GIT_ALLOW_PROTOCOL=file", "COSIGN_PASSWORD=",
		"KARPENTER=" + os.Getenv("KARPENTER"), "KUBERNETES_BIN=" + p.paths.Kubernetes,
		// With the Makefile's settings and caches, a build takes seconds.
		"GOCACHE=" + goEnv("GOCACHE"), "GOMODCACHE=" + goEnv("GOMODCACHE"), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false",
		"GOTOOLCHAIN=local", "GOPROXY=off", "GOSUMDB=off",
	}
	return p
}

// shell runs commands in one folder.
type shell struct {
	*WithT
	t   *testing.T
	dir string
	env []string
}

// shell starts in a new, empty folder.
func (p *published) shell(t *testing.T, variables ...string) shell {
	return shell{NewWithT(t), t, t.TempDir(), p.env}.with(variables...)
}

func (s shell) with(variables ...string) shell {
	s.env = lo.Flatten([][]string{s.env, variables})
	return s
}

// try returns all that a command prints, and its exit code. Going through env finds the program on the shell's own PATH.
func (s shell) try(command ...string) (string, int) {
	cmd := exec.CommandContext(s.t.Context(), "env", command...)
	cmd.Dir, cmd.Env = s.dir, s.env
	output, _ := cmd.CombinedOutput()
	return string(output), cmd.ProcessState.ExitCode()
}

func (s shell) run(command ...string) string {
	s.t.Helper()
	output, code := s.try(command...)
	s.Expect(code).To(BeZero(), "%s\n%s", command, output)
	return output
}

// fail runs a command that must end with this code.
func (s shell) fail(want int, command ...string) string {
	s.t.Helper()
	output, code := s.try(command...)
	s.Expect(code).To(Equal(want), "%s\n%s", command, output)
	return output
}

// write makes a file that can be run, and returns its path.
func (s shell) write(name, content string) string {
	path := filepath.Join(s.dir, name)
	lo.Must0(os.MkdirAll(filepath.Dir(path), 0o700))
	lo.Must0(os.WriteFile(path, []byte(content), 0o700))
	return path
}

func read(path ...string) string { return string(lo.Must(os.ReadFile(filepath.Join(path...)))) }

// onPath returns the variable that puts a folder first on the shell's PATH.
func (s shell) onPath(folder string) string {
	return "PATH=" + folder + ":" + strings.TrimSpace(s.run("printenv", "PATH"))
}

func (p *published) publish(t *testing.T) {
	sh := p.shell(t)
	sh.run("git", "clone", "--quiet", "--bare", p.paths.Root, p.repository)
	sh.run("git", "-C", p.repository, "tag", tag, "HEAD")
	sh.run("git", "clone", "--quiet", "--branch", tag, p.repository, ".")
	sh.run(tools.Path("cosign"), "generate-key-pair", "--output-key-prefix", filepath.Join(p.keys, "cosign"))

	gh := p.shell(t).write("gh", fmt.Sprintf(`#!/bin/sh -e
[ "$1 $2" = "release create" ]
folder=%q/$3; shift 3; mkdir "$folder"
for file; do case $file in --*) ;; *) cp "$file" "$folder" ;; esac; done`, p.downloads))
	sh = sh.with(sh.onPath(filepath.Dir(gh)))
	makeWith := func(args ...string) []string {
		return append([]string{"make", "GOTOOLCHAIN=local", "TOOLS=" + tools.Folder(), "COSIGN_KEY=" + filepath.Join(p.keys, "cosign.key"),
			"IMAGE_PLATFORMS=" + platform, "CLI_PLATFORMS=" + platform}, args...)
	}
	sh.Expect(sh.fail(2, makeWith("publish", "REPO="+p.registry+"/plumbline")...)).To(And(ContainSubstring("CHART_REPO=oci://"), Not(ContainSubstring("Pushed"))))
	sh.run(makeWith("publish", "REPO="+p.registry+"/plumbline", "CHART_REPO=oci://"+p.registry+"/charts", "HELM_PUSH_FLAGS=--plain-http")...)
	sh.run(makeWith("github-release", "RELEASE_URL="+p.downloadsURL+"/"+tag)...)
	sh.Expect(sh.run("git", "status", "--porcelain")).To(BeEmpty())
	sh.Expect(os.RemoveAll(sh.dir)).To(Succeed())
}

// verify is a cosign command that trusts the key alone.
func (p *published) verify(sh shell, command string, args ...string) []string {
	root := sh.write("root.json", `{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`)
	return append([]string{tools.Path("cosign"), command, "--key", filepath.Join(p.keys, "cosign.pub"), "--insecure-ignore-tlog", "--trusted-root", root}, args...)
}
