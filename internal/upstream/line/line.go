// Package line names Karpenter's lines: its minor versions, each with its own CRDs and hashes. A controller is built on
// one. The plugin is built on the newest, and serves them all.
package line

// A Line is one of Karpenter's minor versions.
type Line struct {
	// Name is as in KARPENTER=1.14.
	Name string
	// ClassHashVersion is what the line's controller stamps on EC2NodeClasses and NodeClaims.
	ClassHashVersion string
}

var (
	v1_14 = Line{Name: "1.14", ClassHashVersion: "v5"}
	v1_15 = Line{Name: "1.15", ClassHashVersion: "v6"}

	// All are the lines that Plumbline is built on, oldest first.
	All = []Line{v1_14, v1_15}
	// Newest is the line of go.mod.
	Newest = All[len(All)-1]
)

func (l Line) String() string { return "v" + l.Name }

// ModuleFile is the name of the file that pins the line's modules.
func (l Line) ModuleFile() string {
	if l == Newest {
		return "go.mod"
	}
	return "go." + l.Name + ".mod"
}
