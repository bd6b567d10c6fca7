// Command release packs binaries that are already built into an image or into archives, and packs the chart.
// hack/release.mk and hack/publish.mk run it.
package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	utilversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/plumbline/plumbline/internal/version"
)

const (
	homepage    = "https://github.com/plumbline/plumbline"
	description = "Karpenter for AWS with zone IDs at boot, in-place labels and taints, and explanations of stuck pods"
)

// release is what every artifact of one commit shares.
type release struct {
	version, karpenter, revision string
	epoch                        int64
	// root is the checkout, and out is where artifacts go.
	root, out string
}

func (r *release) time() time.Time { return time.Unix(r.epoch, 0).UTC() }

// imageTag names both Plumbline's version and Karpenter's.
func (r *release) imageTag() string { return r.version + version.TagInfix + r.karpenter }

// semantic is the version as krew and Helm insist on it, with no v. An untagged commit has none of its own.
func (r *release) semantic() string {
	if parsed, err := utilversion.ParseSemantic(r.version); err == nil {
		return parsed.String()
	}
	return "0.0.0-g" + r.version
}

func main() {
	if err := command().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func command() *cobra.Command {
	r := &release{}
	root := &cobra.Command{
		Use: "release", SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return os.MkdirAll(r.out, 0o755) },
	}
	flags := root.PersistentFlags()
	flags.StringVar(&r.version, "version", "dev", "Plumbline's version")
	flags.StringVar(&r.karpenter, "karpenter", "", "Upstream's version, without the v")
	flags.StringVar(&r.revision, "revision", "unknown", "The commit")
	flags.Int64Var(&r.epoch, "time", 0, "The commit's time, in seconds since 1970")
	flags.StringVar(&r.root, "root", ".", "The checkout")
	flags.StringVar(&r.out, "out", "dist", "Where to write")
	root.AddCommand(r.imageCommand(), r.pushCommand(), r.chartCommand(), r.cliCommand())
	return root
}
