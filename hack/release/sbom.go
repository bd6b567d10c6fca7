package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/samber/lo"
)

// sbomPath is where an image holds its SBOM.
const sbomPath = "sbom.cdx.json"

// sbomOf reads the SBOM back from an image, so that what is attested is what was pushed.
func sbomOf(image v1.Image) ([]byte, error) {
	content := mutate.Extract(image)
	defer func() { _ = content.Close() }()
	for archive := tar.NewReader(content); ; {
		header, err := archive.Next()
		if err != nil {
			return nil, fmt.Errorf("looking for %s in the image: %w", sbomPath, err)
		}
		if header.Name == sbomPath {
			return io.ReadAll(archive)
		}
	}
}

// sbom lists, as CycloneDX, the modules that the linker recorded in the binary and the others that the image draws on.
func (r *release) sbom(b binary, modules []*debug.Module) ([]byte, error) {
	library := func(path, version string) cdx.Component {
		purl := "pkg:golang/" + path + "@" + strings.ReplaceAll(version, "+", "%2B")
		return cdx.Component{Type: cdx.ComponentTypeLibrary, BOMRef: purl, Name: path, Version: version, PackageURL: purl}
	}
	components := append(lo.Map(modules, func(m *debug.Module, _ int) cdx.Component { return library(m.Path, m.Version) }),
		library("stdlib", strings.TrimPrefix(b.goVersion, "go")))

	application := library(strings.TrimPrefix(homepage, "https://"), r.version)
	application.Type = cdx.ComponentTypeApplication
	application.Hashes = &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: fmt.Sprintf("%x", sha256.Sum256(b.content))}}

	bom := cdx.NewBOM()
	bom.Metadata = &cdx.Metadata{Timestamp: r.time().Format(time.RFC3339), Component: &application}
	bom.Components = &components
	var out bytes.Buffer
	err := cdx.NewBOMEncoder(&out, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_6)
	return out.Bytes(), err
}
