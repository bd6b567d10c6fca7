package release_test

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/version"
)

// karpenter is the version of the line under test.
var karpenter = strings.TrimPrefix(version.Get().Provider, "v")

func (p *published) image() name.Tag {
	return lo.Must(name.NewTag(p.registry + "/plumbline:" + tag + "-karpenter-" + karpenter))
}

func (p *published) testImage(t *testing.T) {
	sh := p.shell(t)
	index := lo.Must(remote.Index(p.image()))
	digest := lo.Must(index.IndexManifest()).Manifests[0].Digest
	one := p.image().Context().Digest(digest.String()).String()
	sh.run(p.verify(sh, "verify", p.image().String())...)
	sh.run(p.verify(sh, "verify", one)...)

	unsigned := p.image().Context().Tag("unsigned")
	sh.Expect(remote.Write(unsigned, lo.Must(random.Image(1, 1)))).To(Succeed())
	output, code := sh.try(p.verify(sh, "verify", unsigned.String())...)
	sh.Expect(code).NotTo(BeZero(), output)

	sh.write("image.tar", string(lo.Must(io.ReadAll(mutate.Extract(lo.Must(index.Image(digest)))))))
	sh.run("tar", "-xf", "image.tar")
	sh.Expect(sh.run("go", "version", "-m", "controller")).To(ContainSubstring("karpenter-provider-aws\tv" + karpenter))
	sh.Expect(strings.Contains(read(sh.dir, "controller"), karpenter+"+plumbline."+tag)).To(BeTrue(), "the controller knows its version")

	sbom := read(sh.dir, "sbom.cdx.json")
	sh.Expect(sbom).To(ContainSubstring("pkg:golang/github.com/aws/karpenter-provider-aws@v" + karpenter))
	sh.Expect(read(p.downloads, tag, "sbom_"+p.image().TagStr()+"_"+platform+".cdx.json")).To(Equal(sbom))
	var envelope struct{ Payload []byte }
	var statement struct{ Predicate json.RawMessage }
	attestation := regexp.MustCompile(`(?m)^{.*`).FindString(sh.run(p.verify(sh, "verify-attestation", "--type", "cyclonedx", one)...))
	sh.Expect(json.Unmarshal([]byte(attestation), &envelope)).To(Succeed())
	sh.Expect(json.Unmarshal(envelope.Payload, &statement)).To(Succeed())
	sh.Expect([]byte(statement.Predicate)).To(MatchJSON(sbom))
}

func (p *published) testChart(t *testing.T) {
	sh := p.shell(t)
	chart, chartVersion := p.registry+"/charts/plumbline", strings.TrimPrefix(p.image().TagStr(), "v")
	sh.run(p.verify(sh, "verify", chart+":"+chartVersion)...)

	helm := filepath.Join(p.paths.Kubernetes, "helm")
	image := "image: " + p.image().String() + "@" + lo.Must(remote.Head(p.image())).Digest.String()
	rendered := sh.run(helm, "template", "karpenter", "oci://"+chart, "--version", chartVersion, "--plain-http", "--include-crds",
		"--set", "karpenter.settings.clusterName=prod,dashboard.enabled=true,alerts.enabled=true")
	for _, part := range []string{image, "kind: PrometheusRule", "plumbline.json:", read(p.paths.Provider, "pkg", "apis", "crds", "karpenter.k8s.aws_ec2nodeclasses.yaml")[4:]} {
		sh.Expect(strings.Contains(rendered, part)).To(BeTrue(), "the chart renders %.200s", part)
	}
	sh.run(helm, "lint", "--strict", filepath.Join(p.downloads, tag, "plumbline-"+chartVersion+".tgz"), "--set", "karpenter.settings.clusterName=prod")

	values := filepath.Join(p.downloads, tag, "values-karpenter-"+os.Getenv("KARPENTER")+".yaml")
	sh.Expect(sh.run(helm, "template", filepath.Join(p.paths.Provider, "charts", "karpenter"), "--values", values, "--set", "settings.clusterName=prod")).
		To(ContainSubstring(image))
}
