package main

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/spf13/cobra"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// rootsModule holds Mozilla's CA roots. Taking them from go.mod, and not from the build machine or a base image, keeps
// the digest a function of the commit.
const rootsModule = "golang.org/x/crypto/x509roots/fallback"

func (r *release) imageCommand() *cobra.Command {
	return &cobra.Command{
		Use: "image CONTROLLER", Short: "Write image.tar", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			tag, err := r.tag("plumbline")
			if err != nil {
				return err
			}
			image, err := r.image(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			path := filepath.Join(r.out, "image.tar")
			if err := tarball.WriteToFile(path, tag, image); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s, which holds %s\n", path, tag)
			return err
		},
	}
}

func (r *release) tag(repository string) (name.Tag, error) {
	if _, err := name.NewRepository(repository); err != nil {
		return name.Tag{}, fmt.Errorf("%w; give the repository with no tag or digest", err)
	}
	return name.NewTag(repository + ":" + r.imageTag())
}

func (r *release) labels() map[string]string {
	return map[string]string{
		"org.opencontainers.image.title":       "Plumbline",
		"org.opencontainers.image.description": description,
		"org.opencontainers.image.source":      homepage,
		"org.opencontainers.image.licenses":    "Apache-2.0",
		"org.opencontainers.image.version":     r.imageTag(),
		"org.opencontainers.image.revision":    r.revision,
		"org.opencontainers.image.created":     r.time().Format(time.RFC3339),
	}
}

// image has no base, no shell and nothing that its user can write to.
func (r *release) image(ctx context.Context, controller string) (v1.Image, error) {
	b, err := readBinary(controller)
	if err != nil {
		return nil, err
	}
	if b.goos != "linux" {
		return nil, fmt.Errorf("%s is built for %s, and the image is for Linux", controller, b.goos)
	}
	files, err := r.imageFiles(ctx, b)
	if err != nil {
		return nil, err
	}
	compressed, err := r.tarGzip(files)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed)), nil },
		tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: b.goos, Architecture: b.goarch, Created: v1.Time{Time: r.time()}, RootFS: v1.RootFS{Type: "layers"},
		// The official chart sets no command, and insists on this user.
		Config: v1.Config{Entrypoint: []string{"/controller"}, User: "65532:65532", WorkingDir: "/", Labels: r.labels()},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: r.time()}, CreatedBy: "make image"}})
}

func (r *release) imageFiles(ctx context.Context, b binary) ([]file, error) {
	rootsVersion, err := r.goOutput(ctx, "list", "-m", "-f", "{{.Version}}", rootsModule)
	if err != nil {
		return nil, err
	}
	modules := append(slices.Clone(b.modules), &debug.Module{Path: rootsModule, Version: rootsVersion})
	licences, err := r.licences(ctx, modules)
	if err != nil {
		return nil, err
	}
	sbom, err := r.sbom(b, modules)
	return append(licences,
		file{name: "controller", content: b.content, executable: true},
		file{name: sbomPath, content: sbom},
		file{name: "etc/ssl/certs/ca-certificates.crt", content: roots()},
		file{name: "etc/passwd", content: []byte("nonroot:x:65532:65532::/:/sbin/nologin\n")},
		file{name: "etc/group", content: []byte("nonroot:x:65532:\n")},
	), err
}

func roots() []byte {
	var encoded []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say "distrusted after this date", so such a root is left out.
		if root.Constraint == nil {
			encoded = append(encoded, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return encoded
}
