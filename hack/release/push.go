package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/spf13/cobra"
)

// helmTarget is the release that the printed command upgrades.
type helmTarget struct{ release, namespace, chart string }

func (r *release) pushCommand() *cobra.Command {
	var repository string
	var target helmTarget
	cmd := &cobra.Command{
		Use: "push CONTROLLER...", Short: "Push an index with an image for each binary", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			tag, err := r.tag(repository)
			if err != nil {
				return err
			}
			index, err := r.index(cmd.Context(), args)
			if err != nil {
				return err
			}
			if err := remote.WriteIndex(tag, index, remote.WithContext(cmd.Context()), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
				return fmt.Errorf("pushing %s: %w; the repository must exist, and credentials come from `docker login` or `crane auth login`", tag, err)
			}
			digest, err := index.Digest()
			if err != nil {
				return err
			}
			if err := r.listForSigning(tag.Context().Digest(digest.String()), index); err != nil {
				return err
			}
			return r.instruct(cmd.OutOrStdout(), tag, digest, target)
		},
	}
	cmd.Flags().StringVar(&repository, "repo", "", "The repository")
	cmd.Flags().StringVar(&target.release, "helm-release", "", "The name of the Helm release")
	cmd.Flags().StringVar(&target.namespace, "helm-namespace", "", "Its namespace")
	cmd.Flags().StringVar(&target.chart, "helm-chart", "", "The official chart")
	return cmd
}

func (r *release) index(ctx context.Context, controllers []string) (v1.ImageIndex, error) {
	index := mutate.Annotations(empty.Index, r.labels()).(v1.ImageIndex)
	for _, controller := range controllers {
		image, err := r.image(ctx, controller)
		if err != nil {
			return nil, err
		}
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return index, nil
}

// listForSigning writes pushed.txt for hack/sign.sh: a line for the index, and one for each image and its SBOM's file.
func (r *release) listForSigning(pushed name.Digest, index v1.ImageIndex) error {
	manifest, err := index.IndexManifest()
	if err != nil {
		return err
	}
	list := fmt.Sprintln(pushed)
	for _, entry := range manifest.Manifests {
		image, err := index.Image(entry.Digest)
		if err != nil {
			return err
		}
		sbom, err := sbomOf(image)
		if err != nil {
			return err
		}
		path := filepath.Join(r.out, fmt.Sprintf("sbom_%s_%s_%s.cdx.json", r.imageTag(), entry.Platform.OS, entry.Platform.Architecture))
		if err := os.WriteFile(path, sbom, 0o644); err != nil {
			return err
		}
		list += fmt.Sprintln(pushed.Context().Digest(entry.Digest.String()), path)
	}
	return os.WriteFile(filepath.Join(r.out, "pushed.txt"), []byte(list), 0o644)
}

// instruct fills in the values file, and prints the commands that install the image and undo that.
func (r *release) instruct(out io.Writer, tag name.Tag, digest v1.Hash, target helmTarget) error {
	values, err := os.ReadFile(filepath.Join(r.root, "charts", "official-values.yaml"))
	if err != nil {
		return err
	}
	variables := map[string]string{
		"REPO": tag.Context().Name(), "TAG": tag.TagStr(), "DIGEST": digest.String(), "VALUES": filepath.Join(r.out, "values.yaml"),
		"RELEASE": target.release, "NAMESPACE": target.namespace, "CHART": target.chart, "KARPENTER": r.karpenter,
	}
	expand := func(text string) string { return os.Expand(text, func(key string) string { return variables[key] }) }
	if err := os.WriteFile(variables["VALUES"], []byte(expand(string(values))), 0o644); err != nil {
		return err
	}
	_, err = io.WriteString(out, expand(`Pushed $REPO:$TAG@$DIGEST
The same three values, for GitOps, are in $VALUES

If "kubectl plumbline check --swap" says that it is safe, swap the image:

  helm upgrade $RELEASE $CHART --version $KARPENTER \
    --namespace $NAMESPACE --reset-then-reuse-values \
    --set-string controller.image.repository=$REPO \
    --set-string controller.image.tag=$TAG \
    --set-string controller.image.digest=$DIGEST

To go back, after the same check:

  helm rollback $RELEASE --namespace $NAMESPACE
`))
	return err
}
