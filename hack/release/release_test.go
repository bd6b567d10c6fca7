package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"sigs.k8s.io/yaml"
)

// standIn returns a small program whose build information names a platform, and has one dependency. Rewriting that
// information saves compiling for another platform; the program is never run.
func standIn(t *testing.T, goos, goarch string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "program")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags", "-s -w", "-o", path, "./testdata/standin")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	NewWithT(t).Expect(build.CombinedOutput()).To(BeEmpty())
	built := lo.Must(readBinary(path))
	// The setting that is given up makes room for a longer name.
	old := lo.Must(settingsOf(built))
	replacement := fmt.Sprintf("GOARCH=%s\nbuild\tGOOS=%s\nbuild\tX=", goarch, goos)
	replacement += strings.Repeat("x", len(old)-len(replacement))
	lo.Must0(os.WriteFile(path, bytes.ReplaceAll(built.content, old, []byte(replacement)), 0o600))
	return path
}

func settingsOf(b binary) ([]byte, error) {
	found := regexp.MustCompile("GOARCH=\\w+\nbuild\tGOOS=\\w+\nbuild\tGO\\w+=[\\w.]+").Find(b.content)
	if found == nil {
		return nil, errors.New("the build information has changed its layout")
	}
	return found, nil
}

func run(t *testing.T, args ...string) (dir, printed string, err error) {
	t.Helper()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Setenv("XDG_RUNTIME_DIR", t.TempDir())
	dir = t.TempDir()
	var out strings.Builder
	cmd := command()
	cmd.SetOut(&out)
	cmd.SetArgs(append(args, "--root", "../..", "--out", dir, "--version", "v0.1.0", "--karpenter", "1.15.3", "--revision", "abc", "--time", "86400"))
	err = cmd.ExecuteContext(t.Context())
	return dir, out.String(), err
}

func members(archive io.Reader) map[string][]byte {
	files := map[string][]byte{}
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		files[lo.Must(header, err).Name] = lo.Must(io.ReadAll(reader))
	}
}

func TestImageHoldsTheControllerAndWhatGoesWithIt(t *testing.T) {
	g := NewWithT(t)
	controller := standIn(t, "linux", "arm64")
	dir, _ := lo.Must2(run(t, "image", controller))
	image := lo.Must(tarball.ImageFromPath(filepath.Join(dir, "image.tar"), new(lo.Must(name.NewTag("plumbline:v0.1.0-karpenter-1.15.3")))))
	g.Expect(validate.Image(image)).To(Succeed())

	g.Expect(image.ConfigFile()).To(And(
		HaveField("Architecture", "arm64"),
		HaveField("Config.Entrypoint", ConsistOf("/controller")),
		HaveField("Config.User", "65532:65532"),
		HaveField("Config.Labels", And(
			HaveKeyWithValue("org.opencontainers.image.revision", "abc"),
			HaveKeyWithValue("org.opencontainers.image.created", "1970-01-02T00:00:00Z")))))

	files := members(mutate.Extract(image))
	g.Expect(bytes.Equal(files["controller"], lo.Must(os.ReadFile(controller)))).To(BeTrue())
	g.Expect(lo.Keys(files)).To(ContainElements("licenses/plumbline/LICENSE", "licenses/go/LICENSE", "licenses/github.com/go-logr/logr/LICENSE"))
	g.Expect(string(files["sbom.cdx.json"])).To(And(ContainSubstring(`"bomFormat": "CycloneDX"`), ContainSubstring("pkg:golang/github.com/go-logr/logr@v")))

	var subjects []string
	for block, rest := pem.Decode(files["etc/ssl/certs/ca-certificates.crt"]); block != nil; block, rest = pem.Decode(rest) {
		subjects = append(subjects, lo.Must(x509.ParseCertificate(block.Bytes)).Subject.CommonName)
	}
	g.Expect(subjects).To(ContainElement("Amazon Root CA 1"))
}

func TestPushPublishesOneIndexForBothArchitectures(t *testing.T) {
	g := NewWithT(t)
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := strings.TrimPrefix(server.URL, "http://") + "/plumbline"
	args := []string{"push", "--repo", repository, standIn(t, "linux", "amd64"), standIn(t, "linux", "arm64")}
	dir, printed := lo.Must2(run(t, args...))

	index := lo.Must(remote.Index(lo.Must(name.NewTag(repository + ":v0.1.0-karpenter-1.15.3"))))
	g.Expect(validate.Index(index)).To(Succeed())
	g.Expect(lo.Map(lo.Must(index.IndexManifest()).Manifests, func(d v1.Descriptor, _ int) string { return d.Platform.String() })).
		To(Equal([]string{"linux/amd64", "linux/arm64"}))

	digest := lo.Must(index.Digest()).String()
	g.Expect(printed).To(ContainSubstring("controller.image.digest=" + digest))
	g.Expect(os.ReadFile(filepath.Join(dir, "values.yaml"))).To(MatchYAML(
		fmt.Sprintf(`controller: {image: {repository: %q, tag: v0.1.0-karpenter-1.15.3, digest: %q}}`, repository, digest)))

	_, again := lo.Must2(run(t, args...))
	g.Expect(again).To(ContainSubstring(digest))
}

func TestWhatCannotBeAnImageIsRefused(t *testing.T) {
	g := NewWithT(t)
	_, _, err := run(t, "image", standIn(t, "darwin", "arm64"))
	g.Expect(err).To(MatchError(ContainSubstring("built for darwin")))
	_, _, err = run(t, "push", "--repo", "127.0.0.1:1/plumbline:latest", "unread")
	g.Expect(err).To(MatchError(ContainSubstring("no tag or digest")))
}

func TestCLIArchivesMatchTheirChecksumsAndTheKrewManifest(t *testing.T) {
	g := NewWithT(t)
	dir, _ := lo.Must2(run(t, "cli", "--url", "https://example.com/v0.1.0", standIn(t, "darwin", "arm64"), standIn(t, "windows", "amd64")))
	var manifest struct {
		Spec struct {
			Version   string
			Platforms []struct {
				URI, SHA256, Bin string
				Selector         struct{ MatchLabels map[string]string }
			}
		}
	}
	g.Expect(yaml.Unmarshal(lo.Must(os.ReadFile(filepath.Join(dir, "plumbline.yaml"))), &manifest)).To(Succeed())
	g.Expect(manifest.Spec.Version).To(Equal("v0.1.0"))
	g.Expect(manifest.Spec.Platforms).To(HaveExactElements(
		And(HaveField("Bin", "kubectl-plumbline"), HaveField("Selector.MatchLabels", map[string]string{"os": "darwin", "arch": "arm64"})),
		And(HaveField("Bin", "kubectl-plumbline.exe"), HaveField("Selector.MatchLabels", map[string]string{"os": "windows", "arch": "amd64"}))))
	for _, platform := range manifest.Spec.Platforms {
		archiveName := strings.TrimPrefix(platform.URI, "https://example.com/v0.1.0/")
		archive := lo.Must(os.ReadFile(filepath.Join(dir, archiveName)))
		g.Expect(platform.SHA256).To(Equal(fmt.Sprintf("%x", sha256.Sum256(archive))))
		g.Expect(os.ReadFile(filepath.Join(dir, "checksums.txt"))).To(ContainSubstring(platform.SHA256 + "  " + archiveName + "\n"))
		g.Expect(lo.Keys(members(lo.Must(gzip.NewReader(bytes.NewReader(archive)))))).To(ContainElements(platform.Bin, "licenses/plumbline/LICENSE"))
	}
	g.Expect((&release{version: "0123abc"}).krewManifest(nil, "")["spec"]).To(HaveKeyWithValue("version", "v0.0.0-g0123abc"))
}

func TestLicenceFilesAreKnownByTheirNames(t *testing.T) {
	names := []string{"LICENSE", "LICENSE-APACHE-2.0.txt", "LICENSE.libyaml", "License.md", "NOTICE.txt"}
	found := lo.Filter(append(names, "license.go", "license_test.go"), func(name string, _ int) bool { return licenceName.MatchString(name) })
	NewWithT(t).Expect(found).To(Equal(names))
}
