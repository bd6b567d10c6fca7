package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	// Its init functions register Karpenter's kinds, well-known labels and label aliases.
	_ "github.com/aws/karpenter-provider-aws/pkg/operator"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

// cluster returns a reader for the cluster that the flags and the kubeconfig name.
func (a *app) cluster() (client.Reader, error) {
	if a.reader != nil {
		return a.reader, nil
	}
	config, err := a.kube.ToRESTConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: set KUBECONFIG or pass --kubeconfig")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	// A command makes a few dozen reads and ends. The server's own flow control is enough.
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	reader, err := client.New(config, client.Options{})
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", config.Host, err)
	}
	a.reader = reader
	return reader, nil
}

// clusterAndLine also returns the context for judging that cluster by its own line of Karpenter.
func (a *app) clusterAndLine(ctx context.Context) (context.Context, client.Reader, error) {
	reader, err := a.cluster()
	if err != nil {
		return ctx, nil, err
	}
	return line.Into(ctx, running.Line(ctx, reader)), reader, nil
}

// namespace is --namespace, or else the current context's.
func (a *app) namespace() (string, error) {
	if given := lo.FromPtr(a.kube.Namespace); given != "" {
		return given, nil
	}
	namespace, _, err := a.kube.ToRawKubeConfigLoader().Namespace()
	return namespace, err
}

func (a *app) completeGlobalFlags(root *cobra.Command) {
	complete := func(flag string, candidates func(*cobra.Command) []string) {
		lo.Must0(root.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
			return candidates(cmd), cobra.ShellCompDirectiveNoFileComp
		}))
	}
	complete("context", func(*cobra.Command) []string {
		config, _ := a.kube.ToRawKubeConfigLoader().RawConfig() // an unreadable kubeconfig offers nothing
		return slices.Sorted(maps.Keys(config.Contexts))
	})
	complete("namespace", func(cmd *cobra.Command) []string {
		var namespaces corev1.NamespaceList
		if reader, err := a.cluster(); err != nil || reader.List(cmd.Context(), &namespaces) != nil {
			return nil
		}
		return lo.Map(namespaces.Items, func(namespace corev1.Namespace, _ int) string { return namespace.Name })
	})
}
