package line

// A binary can import only one version of a module. So `make lines` records what the plugin needs of each older one.

import (
	"embed"
	"io/fs"
	"path"
	"strings"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	"github.com/awslabs/operatorpkg/object"
	"github.com/samber/lo"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/plumbline/plumbline/internal/version"
)

//go:embed crds
var recorded embed.FS

// CRDs returns those of a served line.
func (l Line) CRDs() []*apiextensionsv1.CustomResourceDefinition {
	if l == Built {
		return awsapis.CRDs
	}
	return lo.Map(lo.Must(fs.Glob(recorded, path.Join("crds", l.Name, "*.yaml"))), func(name string, _ int) *apiextensionsv1.CustomResourceDefinition {
		return object.Unmarshal[apiextensionsv1.CustomResourceDefinition](lo.Must(recorded.ReadFile(name)))
	})
}

// Provider returns the release, such as 1.14.4, on which this version of Plumbline builds a served line's image.
func (l Line) Provider() string {
	release := version.Get().Provider
	if l != Built {
		release = string(lo.Must(recorded.ReadFile(path.Join("crds", l.Name, "VERSION"))))
	}
	return strings.TrimPrefix(strings.TrimSpace(release), "v")
}
