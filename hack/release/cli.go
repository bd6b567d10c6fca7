package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
)

// cliArchive is the CLI for one platform.
type cliArchive struct{ goos, goarch, name, program, sha256 string }

func (r *release) cliCommand() *cobra.Command {
	var url string
	cmd := &cobra.Command{
		Use: "cli PLUGIN...", Short: "Write an archive for each binary, checksums.txt and a krew manifest", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var archives []cliArchive
			var checksums strings.Builder
			for _, plugin := range args {
				archive, err := r.writeCLIArchive(cmd.Context(), plugin)
				if err != nil {
					return err
				}
				archives = append(archives, archive)
				fmt.Fprintf(&checksums, "%s  %s\n", archive.sha256, archive.name)
			}
			manifest, err := yaml.Marshal(r.krewManifest(archives, url))
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%sWriting checksums.txt and plumbline.yaml beside them, in %s\n", &checksums, r.out)
			return errors.Join(err,
				os.WriteFile(filepath.Join(r.out, "checksums.txt"), []byte(checksums.String()), 0o644),
				os.WriteFile(filepath.Join(r.out, "plumbline.yaml"), manifest, 0o644))
		},
	}
	cmd.Flags().StringVar(&url, "url", "", "The folder that the archives will be downloaded from")
	return cmd
}

func (r *release) writeCLIArchive(ctx context.Context, plugin string) (cliArchive, error) {
	b, err := readBinary(plugin)
	if err != nil {
		return cliArchive{}, err
	}
	archive := cliArchive{
		goos: b.goos, goarch: b.goarch,
		name:    fmt.Sprintf("kubectl-plumbline_%s_%s_%s.tar.gz", r.version, b.goos, b.goarch),
		program: "kubectl-plumbline" + lo.Ternary(b.goos == "windows", ".exe", ""),
	}
	files, err := r.licences(ctx, b.modules)
	if err != nil {
		return cliArchive{}, err
	}
	content, err := r.tarGzip(append(files, file{name: archive.program, content: b.content, executable: true}))
	if err != nil {
		return cliArchive{}, err
	}
	archive.sha256 = fmt.Sprintf("%x", sha256.Sum256(content))
	return archive, os.WriteFile(filepath.Join(r.out, archive.name), content, 0o644)
}

func (r *release) krewManifest(archives []cliArchive, url string) map[string]any {
	return map[string]any{
		"apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
		"kind":       "Plugin",
		"metadata":   map[string]any{"name": "plumbline"},
		"spec": map[string]any{
			"version":          "v" + r.semantic(),
			"homepage":         homepage,
			"shortDescription": "Explain and preview what Karpenter does",
			"description":      "For Karpenter on AWS: says why a pod gets no node, why a node stays or goes, and which\nnodes a change will replace, and finds mistakes in NodePools and EC2NodeClasses.\nIt only reads, and needs no AWS credentials.\n",
			"platforms": lo.Map(archives, func(a cliArchive, _ int) map[string]any {
				return map[string]any{
					"selector": map[string]any{"matchLabels": map[string]string{"os": a.goos, "arch": a.goarch}},
					"uri":      strings.TrimSuffix(url, "/") + "/" + a.name,
					"sha256":   a.sha256,
					"bin":      a.program,
				}
			}),
		},
	}
}
