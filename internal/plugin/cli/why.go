package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/whypod"
)

type whyOptions struct {
	allNamespaces bool
	since         time.Duration
}

// whyReport is the JSON document of `why`.
type whyReport struct {
	header
	whypod.Report
}

func (a *app) whyCommand() *cobra.Command {
	var options whyOptions
	cmd := &cobra.Command{
		Use:   "why [POD | KIND/NAME]",
		Short: "Say why a pod gets no node, and what to change",
		Long: `Say why a pod gets no node, and what to change.

It runs Karpenter's own scheduler on what it reads from the cluster. KIND is pod, deployment, statefulset, daemonset,
replicaset or job. With no argument it explains every pending pod of the namespace, and every workload that cannot
create its pods. If you may read only your namespace, it gives the controller's explanation from the pods' events.
For a pod or a workload, it also says when pods were evicted, from which node and why, even if they are gone.`,
		Example: `  kubectl plumbline why alertmanager-0 -n monitoring
  kubectl plumbline why deploy/web
  kubectl plumbline why -A
  kubectl plumbline why -A --instance-types <(aws ec2 describe-instance-types --output json)`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completePendingPods,
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.allNamespaces && len(args) > 0 {
				return errors.New("give a name or --all-namespaces, not both")
			}
			return a.why(cmd.Context(), lo.FirstOrEmpty(args), options)
		},
	}
	cmd.Flags().BoolVarP(&options.allNamespaces, "all-namespaces", "A", false, "Explain the pending pods of every namespace")
	cmd.Flags().DurationVar(&options.since, "since", 0, "Also read this much of the controller's log, such as 24h, for evictions and churn")
	a.addClusterFlags(cmd)
	a.addInstanceTypesFlag(cmd)
	return a.withNodeTargets(cmd, &options)
}

func (a *app) why(ctx context.Context, target string, options whyOptions) error {
	question := whypod.Question{Target: target}
	var report whypod.Report
	err := a.withCluster(ctx, func(ctx context.Context, picture *cluster.Picture, progress func(string)) (err error) {
		picture.Prefetch()
		if !options.allNamespaces {
			if question.Namespace, err = a.namespace(); err != nil {
				return err
			}
		}
		question.Progress = progress
		var unread []string
		question.Logged, unread = a.readLog(ctx, options.since)
		report, err = whypod.Pods(ctx, picture, question)
		report.Unknowns = append(report.Unknowns, unread...)
		return err
	})
	if err != nil {
		return err
	}
	if a.output == formatJSON {
		err = a.printJSON(whyReport{a.newHeader("Why"), report})
	} else {
		err = a.printWhy(question, report)
	}
	if err == nil && (report.Stuck() || a.problem() != "") {
		return errFindings
	}
	return err
}

func (a *app) completePendingPods(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	namespace, err := a.namespace()
	if len(args) > 0 || err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if kind, _, qualified := strings.Cut(typed, "/"); qualified && snapshot.KindNamed(kind).Kind == "Deployment" {
		var list appsv1.DeploymentList
		a.listForCompletion(cmd.Context(), &list, client.InNamespace(namespace))
		return lo.Map(list.Items, func(d appsv1.Deployment, _ int) string { return kind + "/" + d.Name }), cobra.ShellCompDirectiveNoFileComp
	}
	var list corev1.PodList
	a.listForCompletion(cmd.Context(), &list, client.InNamespace(namespace), client.MatchingFields{snapshot.NodeNameField: ""})
	return lo.FilterMap(list.Items, func(pod corev1.Pod, _ int) (string, bool) { return pod.Name, whypod.IsWaiting(&pod) }), cobra.ShellCompDirectiveNoFileComp
}
