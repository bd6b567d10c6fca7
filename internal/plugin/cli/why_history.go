package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/duration"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/history"
	"github.com/plumbline/plumbline/internal/text"
)

// readLog is for --since. It never fails a command, and returns what is not known beside what it could read.
func (a *app) readLog(ctx context.Context, since time.Duration) (*history.History, []string) {
	logged := &history.History{}
	if since == 0 {
		return logged, nil
	}
	if err := a.readLogInto(ctx, logged, since); err != nil {
		return logged, []string{"what the controller's log adds to events: " + history.Brief(err.Error())}
	}
	return logged, nil
}

func (a *app) readLogInto(ctx context.Context, logged *history.History, since time.Duration) error {
	if a.reader != nil {
		return errors.New("a snapshot does not hold it")
	}
	leader, found := lo.First(a.picture.Controller.MetricsEndpoints())
	if !found {
		return errors.New("no running pod of the controller can be seen")
	}
	// This copy has no watchdog, so a log that hangs does not end the command.
	config, err := a.kube.ToRESTConfig()
	if err != nil {
		return err
	}
	core, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return err
	}
	return logged.ReadLog(ctx, core.Pods(leader.Namespace), leader.Pod, since)
}

func (a *app) describeEvictions(evictions []history.Eviction) string {
	lines := lo.Map(lo.Slice(evictions, 0, mostRemovals), func(e history.Eviction, _ int) string {
		pods, node := "its pods", "a node that no event names"
		if len(e.Pods) > 0 {
			pods = text.List(e.Pods, 1)
		}
		if e.Node != "" {
			node = "node " + e.Node
		}
		return strings.TrimSpace(fmt.Sprintf("%s: %s, from %s: %s. %s", a.picture.Ago(e.Time), pods, node, e.Reason, e.Message))
	})
	if more := len(evictions) - mostRemovals; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more; -o json has them all", more))
	}
	out := &nodeLines{}
	out.addList("Evicted", lines)
	if removed, found := lo.Find(evictions, func(e history.Eviction) bool {
		// One with no message may be known only from the pod, and then there is no answer about its node.
		return e.Node != "" && e.Message != "" && (e.Reason.Voluntary() || e.Reason == nodecause.RemovedExpired)
	}); found {
		out.add("Next", "For why nothing prevented that, and the fix: kubectl plumbline why node/"+removed.Node)
	}
	return out.String()
}

func (a *app) describeChurn(out *nodeLines, c history.Churn) {
	var counts []string
	if c.Removed > 0 {
		counts = append(counts, text.Count(c.Removed, "node")+" went")
	}
	if c.FailedLaunches > 0 {
		counts = append(counts, text.Count(c.FailedLaunches, "launch attempt")+" failed")
	}
	name, facts := a.paint(bold, "nodepool/"+c.NodePool), fmt.Sprintf("At least %s since %s.", strings.Join(counts, " and "), c.Since.UTC().Format("Mon 2 Jan 15:04 UTC"))
	if c.MedianLifeSeconds > 0 {
		facts += fmt.Sprintf(" The median life was %s.", duration.HumanDuration(time.Duration(c.MedianLifeSeconds)*time.Second))
	}
	if c.Churning {
		facts = a.paint(yellow, "It is churning.") + " " + facts
	}
	fmt.Fprintf(&out.Builder, "%s: %s\n", name, facts)
	out.add("Cause", c.Cause)
	if c.Remedy != nil {
		a.printFix(&out.Builder, "Fix", *c.Remedy)
	}
	if len(c.LaunchedFor) > 0 {
		out.add("Came", "for "+history.Words(c.LaunchedFor))
	}
	if len(c.RemovedFor) > 0 {
		out.add("Went", "as "+history.Words(c.RemovedFor))
	}
}
