package release_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"
)

const archive = "kubectl-plumbline_" + tag + "_" + platform + ".tar.gz"

func (p *published) goodClass() string { return read(p.paths.Root, "examples", "nodeclass.yaml") }

// badClass has the finding MalformedID.
func (p *published) badClass() string {
	return strings.Replace(p.goodClass(), "- tags: {karpenter.sh/discovery: sandbox}", `- id: " subnet-0a"`, 1)
}

// expectPluginIn uses the plugin through kubectl.
func (p *published) expectPluginIn(sh shell, folder string) {
	sh.t.Helper()
	sh, kubectl := sh.with(sh.onPath(folder)), filepath.Join(p.paths.Kubernetes, "kubectl")
	sh.Expect(sh.run(kubectl, "plumbline", "version")).To(MatchRegexp(`Plumbline: +%s\n`, tag))
	sh.Expect(sh.fail(1, kubectl, "plumbline", "check", "-f", sh.write("class.yaml", p.badClass()))).To(ContainSubstring("MalformedID"))
}

func (p *published) testArchive(t *testing.T) {
	sh := p.shell(t)
	var krew struct {
		Spec struct {
			Version   string
			Platforms []struct{ URI, SHA256 string }
		}
	}
	sh.Expect(yaml.Unmarshal([]byte(read(p.downloads, tag, "plumbline.yaml")), &krew)).To(Succeed())
	sh.Expect(krew.Spec.Version).To(Equal(tag))
	sh.run("curl", "-fsS", "--remote-name-all", krew.Spec.Platforms[0].URI, p.downloadsURL+"/"+tag+"/checksums.txt{,.sigstore.json}")
	sh.Expect(sh.run("sha256sum", archive)).To(HavePrefix(krew.Spec.Platforms[0].SHA256))
	sh.run("sha256sum", "--check", "--ignore-missing", "checksums.txt")

	verify := p.verify(sh, "verify-blob", "--bundle", "checksums.txt.sigstore.json", "checksums.txt")
	sh.run(verify...)
	sh.write("checksums.txt", "changed")
	sh.fail(1, verify...)

	sh.run("tar", "-xzf", archive, "kubectl-plumbline")
	p.expectPluginIn(sh, sh.dir)
}

func (p *published) testGoInstall(t *testing.T) {
	sh := p.shell(t, "GOFLAGS=-trimpath -buildvcs=false -modcacherw")
	dependencies := strings.TrimSpace(sh.run("go", "env", "GOMODCACHE"))

	// A module cache is also a module proxy. Go fills this one from git, as a public proxy would.
	proxy := t.TempDir()
	sh.with("GOMODCACHE="+proxy, "GOPROXY=direct", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+p.repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module).run("go", "mod", "download", module+"@"+tag)

	// The user's own module cache must not gain a version that does not exist.
	sh.with("GOMODCACHE="+t.TempDir(), "GOBIN="+sh.dir, fmt.Sprintf("GOPROXY=file://%s/cache/download,file://%s/cache/download", proxy, dependencies)).
		run("go", "install", module+"/cmd/kubectl-plumbline@latest")
	p.expectPluginIn(sh, sh.dir)
}
