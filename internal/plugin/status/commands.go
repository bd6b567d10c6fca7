package status

import (
	"slices"

	"al.essio.dev/pkg/shellescape"
)

// Commands words the commands that say more, so that they read the cluster that this one did.
type Commands struct {
	// Connection has the flags that kubectl takes too, and Sources those that only the plugin does.
	Connection, Sources []string
	// Offline is set if the cluster is a snapshot, which kubectl cannot read.
	Offline bool
}

// About returns the command that covers the whole of a topic.
func (c Commands) About(topic Topic) string {
	switch topic {
	case Controller, Configuration:
		return c.plugin("check")
	case Pods:
		return c.plugin("why", "-A")
	case Cost:
		return c.plugin("cost")
	}
	return c.plugin("why", "nodes")
}

func (c Commands) plugin(args ...string) string {
	return shellescape.QuoteCommand(slices.Concat([]string{"kubectl", "plumbline"}, args, c.Connection, c.Sources))
}

// kubectlOr returns a command of kubectl's own or, for a snapshot, the other.
func (c Commands) kubectlOr(other string, args ...string) string {
	if c.Offline {
		return other
	}
	return shellescape.QuoteCommand(slices.Concat([]string{"kubectl"}, args, c.Connection))
}
