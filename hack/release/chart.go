package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/plumbline/plumbline/internal/version"
)

const (
	chartName      = "plumbline"
	providerModule = "github.com/aws/karpenter-provider-aws"
)

// pushedImage is the image that the chart installs by default.
type pushedImage struct{ Repository, Tag, Digest string }

func (r *release) chartCommand() *cobra.Command {
	return &cobra.Command{
		Use: "chart FOLDER", Short: "Pack the chart, with the image that was last pushed as its default, and print the file's name", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			image, err := r.lastPushed()
			if err != nil {
				return err
			}
			chartVersion := r.semantic() + version.TagInfix + r.karpenter
			files, err := chartFiles(args[0], map[string]map[string]string{
				"Chart.yaml": {"version": chartVersion, "appVersion": image.Tag},
				"values.yaml": {
					"karpenter.controller.image.repository": image.Repository,
					"karpenter.controller.image.tag":        image.Tag,
					"karpenter.controller.image.digest":     image.Digest,
				},
			})
			if err != nil {
				return err
			}
			licences, err := r.chartLicences(cmd.Context())
			if err != nil {
				return err
			}
			archive, err := r.tarGzip(append(files, licences...))
			if err != nil {
				return err
			}
			target := filepath.Join(r.out, chartName+"-"+chartVersion+".tgz")
			if err := os.WriteFile(target, archive, 0o644); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), target)
			return err
		},
	}
}

// lastPushed reads the values that `push` wrote. It refuses those of another version or line.
func (r *release) lastPushed() (pushedImage, error) {
	source := filepath.Join(r.out, "values.yaml")
	content, err := os.ReadFile(source)
	if err != nil {
		return pushedImage{}, fmt.Errorf("%w: run `make push` first", err)
	}
	var values struct{ Controller struct{ Image pushedImage } }
	if err := yaml.Unmarshal(content, &values); err != nil {
		return pushedImage{}, fmt.Errorf("%s: %w", source, err)
	}
	image := values.Controller.Image
	if image.Tag != r.imageTag() {
		return pushedImage{}, fmt.Errorf("%s names the tag %q, and this is %s: run `make push` again", source, image.Tag, r.imageTag())
	}
	return image, nil
}

// chartFiles reads a chart, and sets fields in its YAML files. The edits are by file, and then by dotted path.
func chartFiles(folder string, edits map[string]map[string]string) ([]file, error) {
	chart := os.DirFS(folder)
	if _, err := fs.Stat(chart, "charts/karpenter/Chart.yaml"); err != nil {
		return nil, fmt.Errorf("%s lacks the official chart: run `make chart` first", folder)
	}
	var files []file
	err := fs.WalkDir(chart, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			return err
		}
		content, err := fs.ReadFile(chart, name)
		if fields, found := edits[name]; found && err == nil {
			content, err = setFields(content, fields)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", filepath.Join(folder, name), err)
		}
		files = append(files, file{name: path.Join(chartName, name), content: content})
		return nil
	})
	return files, err
}

// setFields replaces strings that the document already has. It keeps the comments, which `helm show values` prints.
func setFields(document []byte, fields map[string]string) ([]byte, error) {
	var root yaml.Node
	if err := yaml.Unmarshal(document, &root); err != nil {
		return nil, err
	}
	for field, value := range fields {
		node := find(&root, strings.Split(field, "."))
		if node == nil {
			return nil, fmt.Errorf("there is no field %s", field)
		}
		node.SetString(value)
	}
	return yaml.Marshal(&root)
}

func find(node *yaml.Node, keys []string) *yaml.Node {
	if node.Kind == yaml.DocumentNode {
		return find(node.Content[0], keys)
	}
	if len(keys) == 0 {
		return node
	}
	// A mapping's content is key, value, key, value.
	for i := 0; i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == keys[0] {
			return find(node.Content[i+1], keys[1:])
		}
	}
	return nil
}

// chartLicences returns our licence files, and upstream's, since the archive holds the official chart.
func (r *release) chartLicences(ctx context.Context) ([]file, error) {
	ours, err := licencesIn(r.root, chartName)
	if err != nil {
		return nil, err
	}
	provider, err := r.goOutput(ctx, "list", "-m", "-f", "{{.Dir}}", providerModule)
	if err != nil {
		return nil, err
	}
	theirs, err := licencesIn(provider, path.Join(chartName, "charts", "karpenter"))
	return append(ours, theirs...), err
}
