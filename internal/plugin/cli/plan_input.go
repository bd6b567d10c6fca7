package cli

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/text"
)

const deletableKinds = "nodepool, ec2nodeclass, nodeoverlay, nodeclaim, node, deploy, sts, ds, job, cronjob or pdb"

func (a *app) readChange(options planOptions) (change plan.Change, err error) {
	// A kubeconfig that cannot be read is reported when the cluster is.
	namespace, _ := a.namespace()
	change = plan.Change{Namespace: cmp.Or(namespace, corev1.NamespaceDefault), LoseZone: options.loseZone}
	if change.Scale, err = parseScale(options.scale); err != nil {
		return change, err
	}
	for _, deletion := range options.deletions {
		object, err := parseDeletion(deletion, change.Namespace)
		if err != nil {
			return change, err
		}
		change.Deletions = append(change.Deletions, object)
	}
	if len(options.files) > 0 {
		err = a.readManifests(options.files, &change)
	}
	return change, err
}

// readManifests fails on whatever may hide an object, since a plan without it would keep its nodes.
func (a *app) readManifests(files []string, change *plan.Change) error {
	input, err := manifest.Load(files, a.In, plan.OtherKinds()...)
	if err != nil {
		return err
	}
	if broken, found := lo.First(input.Broken); found {
		return fmt.Errorf("%s:%d is not valid YAML or JSON: %s%s", broken.File, broken.Line, broken.Cause,
			lo.Ternary(broken.Templated, "; if it is a template, render it first: helm template ... | kubectl plumbline plan -f -", ""))
	}
	if unread, found := lo.First(input.Unread); found {
		return fmt.Errorf("%s:%d: %s %s", unread.File, unread.Line, unread.Reason, strings.ReplaceAll(unread.Fix, "plumbline check", "plumbline plan"))
	}
	change.Manifests, change.Others = plan.ManifestsOf(input.Objects), plan.ManifestsOf(input.Others)
	for _, unread := range input.OthersUnread {
		change.Unread = append(change.Unread, fmt.Sprintf("%s:%d: %s", unread.File, unread.Line, unread.Reason))
	}
	played := plan.PlayedKinds()
	if len(input.Objects)+len(change.Deletions) > 0 || slices.ContainsFunc(input.Others, func(o manifest.Object) bool { return slices.Contains(played, o.Kind()) }) {
		return nil
	}
	where := strings.Join(lo.Replace(files, "-", manifest.StdinName, -1), ", ")
	if len(change.Unread) > 0 {
		where += "; " + change.Unread[0]
	}
	return fmt.Errorf("found no NodePool, EC2NodeClass, NodeOverlay, workload or PodDisruptionBudget in %s", where)
}

func parseDeletion(argument, namespace string) (diagnose.Object, error) {
	parts := strings.Split(argument, "/")
	object := diagnose.Object{Kind: snapshot.KindNamed(parts[0]).Kind, Name: parts[len(parts)-1]}
	switch object.Kind {
	case diagnose.KindPool, diagnose.KindClass, diagnose.KindClaim, diagnose.KindNode, "NodeOverlay":
		if len(parts) == 2 && object.Name != "" {
			return object, nil
		}
	case "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "PodDisruptionBudget":
		if object.Namespace = namespace; len(parts) == 3 {
			object.Namespace = parts[1]
		}
		if (len(parts) == 2 || len(parts) == 3) && !slices.Contains(parts, "") {
			return object, nil
		}
	}
	return diagnose.Object{}, fmt.Errorf("--delete is %s: write KIND/NAME, where KIND is %s. A workload or a pdb may be KIND/NAMESPACE/NAME", text.Quote(argument), deletableKinds)
}

var scaleForm = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)[xX]?$`)

// parseScale returns 0 for "".
func parseScale(argument string) (float64, error) {
	if argument == "" {
		return 0, nil
	}
	if match := scaleForm.FindStringSubmatch(argument); match != nil {
		if factor, err := strconv.ParseFloat(match[1], 64); err == nil && factor > 0 {
			return factor, nil
		}
	}
	return 0, fmt.Errorf("--scale is %s: give a factor above 0, such as 3x, 1.5x or 0.5x", text.Quote(argument))
}
