package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/plugin/whypod"
)

type whyOptions struct {
	allNamespaces bool
	instanceTypes string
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
create its pods. If you may read only your namespace, it gives the controller's explanation from the pods' events.`,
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
	cmd.Flags().StringVar(&options.instanceTypes, "instance-types", "", "A file holding the JSON output of 'aws ec2 describe-instance-types', to use in place of the embedded catalogue")
	lo.Must0(cmd.MarkFlagFilename("instance-types", "json"))
	return a.withNodeTargets(cmd, &options)
}

func (a *app) why(ctx context.Context, target string, options whyOptions) error {
	// Decoding a catalogue takes about as long as reading the cluster.
	loading := lo.Async2(func() (*instancetypes.Provider, error) { return openCatalog(options.instanceTypes) })
	ctx, reader, err := a.clusterAndLine(ctx)
	if err != nil {
		return err
	}
	namespace := ""
	if !options.allNamespaces {
		if namespace, err = a.namespace(); err != nil {
			return err
		}
	}
	report, err := whypod.Pods(ctx, reader, whypod.Question{Namespace: namespace, Target: target, OwnCatalog: options.instanceTypes != "",
		Catalog: func() (*instancetypes.Provider, error) { return (<-loading).Unpack() }})
	if err != nil {
		return err
	}
	if a.output == formatJSON {
		err = a.printJSON(whyReport{newHeader("Why"), report})
	} else {
		err = a.printWhy(report)
	}
	if err == nil && report.Stuck() {
		return errFindings
	}
	return err
}

func (a *app) completePendingPods(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	reader, err := a.cluster()
	namespace, namespaceErr := a.namespace()
	if len(args) > 0 || err != nil || namespaceErr != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	// What cannot be listed is not offered.
	if kind, _, qualified := strings.Cut(typed, "/"); qualified && strings.HasPrefix(kind, "deploy") {
		var list appsv1.DeploymentList
		_ = reader.List(cmd.Context(), &list, client.InNamespace(namespace))
		return lo.Map(list.Items, func(d appsv1.Deployment, _ int) string { return kind + "/" + d.Name }), cobra.ShellCompDirectiveNoFileComp
	}
	pods, _ := whypod.PendingPods(cmd.Context(), reader, namespace)
	return lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Name }), cobra.ShellCompDirectiveNoFileComp
}
