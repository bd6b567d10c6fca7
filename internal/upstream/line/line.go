// Package line names Karpenter's lines: its minor versions, each with its own CRDs and hashes. A controller is built on
// one. The plugin is built on the newest, and serves them all.
package line

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	utilversion "k8s.io/apimachinery/pkg/util/version"
)

// A Line is one of Karpenter's minor versions, and how it differs in ways that the plugin must know of.
type Line struct {
	// Name is as in KARPENTER=1.14.
	Name string
	// ClassHashVersion is what the line's controller stamps on EC2NodeClasses and NodeClaims.
	ClassHashVersion string
	// TypedKubelet is true if spec.kubelet has fixed fields, which the CRD validates and the hash takes by their values.
	// Otherwise the controller validates it, and hashes its text.
	TypedKubelet bool
	// EmptyByCost is true if a node counts as empty when evicting its pods costs nothing.
	EmptyByCost bool
}

var (
	v1_14 = Line{Name: "1.14", ClassHashVersion: "v5", TypedKubelet: true, EmptyByCost: true}
	v1_15 = Line{Name: "1.15", ClassHashVersion: "v6"}

	// All are the lines that Plumbline is built on, oldest first.
	All = []Line{v1_14, v1_15}
	// Newest is the line of go.mod.
	Newest = All[len(All)-1]
	// Served are those that this build can judge: its own, and the older ones.
	Served = All[:slices.Index(All, Built)+1]
)

func (l Line) String() string { return "v" + l.Name }

// ModuleFile is the name of the file that pins the line's modules.
func (l Line) ModuleFile() string {
	if l == Newest {
		return "go.mod"
	}
	return "go." + l.Name + ".mod"
}

// Of returns the served line of a version such as 1.14, v1.14 or 1.14.4.
func Of(version string) (Line, bool) {
	parsed, err := utilversion.ParseGeneric(version)
	return lo.Find(Served, func(l Line) bool { return err == nil && l.Name == fmt.Sprint(parsed.Major(), ".", parsed.Minor()) })
}

// Choices words the served lines, as in "1.14 or 1.15".
func Choices() string {
	return strings.Join(lo.Map(Served, func(l Line, _ int) string { return l.Name }), " or ")
}

type contextKey struct{}

// Into returns a context for judging a cluster, or files, of that line.
func Into(ctx context.Context, l Line) context.Context {
	return context.WithValue(ctx, contextKey{}, l)
}

// From returns the line that is being judged. Unless [Into] says otherwise, it is [Built].
func From(ctx context.Context) Line {
	if l, set := ctx.Value(contextKey{}).(Line); set {
		return l
	}
	return Built
}
