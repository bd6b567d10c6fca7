// Package version names this build and the upstream modules that it was built from.
package version

import (
	"runtime"
	"runtime/debug"
)

const (
	providerModule = "github.com/aws/karpenter-provider-aws"
	coreModule     = "sigs.k8s.io/karpenter"
	unknown        = "unknown"
	unreleased     = "dev"
)

// Version is set at link time, with -X github.com/plumbline/plumbline/internal/version.Version=v1.2.3.
var Version = unreleased

// Info describes a build.
type Info struct {
	Plumbline string `json:"plumbline"`
	// Provider is the version of karpenter-provider-aws, which is what users call Karpenter's version.
	Provider string `json:"karpenterProviderAWS"`
	Core     string `json:"karpenterCore"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Get describes the running binary.
func Get() Info {
	return Info{
		Plumbline: own(),
		Provider:  dependency(providerModule),
		Core:      dependency(coreModule),
		Go:        runtime.Version(),
		Platform:  runtime.GOOS + "/" + runtime.GOARCH,
	}
}

// own is Version if that was set. `go install` passes no link flags, but records the version that it fetched.
func own() string {
	build, ok := debug.ReadBuildInfo()
	if Version != unreleased || !ok || build.Main.Version == "" || build.Main.Version == "(devel)" {
		return Version
	}
	return build.Main.Version
}

func dependency(path string) string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == path {
				return module.Version
			}
		}
	}
	return unknown
}

// TagInfix joins the two versions in an image's tag, as in v0.1.0-karpenter-1.15.3. `check` reads them back from it.
const TagInfix = "-karpenter-"
