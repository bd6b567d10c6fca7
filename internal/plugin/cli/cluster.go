package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	_ "github.com/aws/karpenter-provider-aws/pkg/operator" // Its init functions register Karpenter's kinds, well-known labels and label aliases.
	"github.com/samber/lo"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // It registers the auth providers that kubectl takes in a kubeconfig, such as oidc.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var errNoCluster = errors.New("no cluster is configured: set KUBECONFIG or pass --kubeconfig")

// connect returns a reader for the cluster that the flags and the kubeconfig name.
// The context that it returns ends if the API server stops answering, and its cause then says so.
func (a *app) connect(ctx context.Context, progress *progress) (context.Context, client.Reader, error) {
	if a.reader != nil {
		return ctx, a.reader, nil
	}
	config, err := a.kube.ToRESTConfig()
	if clientcmd.IsEmptyConfig(err) {
		return ctx, nil, errNoCluster
	}
	if err != nil {
		return ctx, nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	// A command makes a few dozen reads and ends. The server's own flow control is enough.
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	ctx = watchRequests(ctx, config, *a.kube.Timeout != "", progress)
	reader, err := client.New(config, client.Options{})
	if err != nil {
		return ctx, nil, fmt.Errorf("connecting to %s: %w", config.Host, err)
	}
	return ctx, reader, nil
}

// listForCompletion leaves the list empty if it cannot be read. It is silent, as the shell is showing a command line.
func (a *app) listForCompletion(ctx context.Context, list client.ObjectList, options ...client.ListOption) {
	if ctx, reader, err := a.connect(ctx, startProgress(io.Discard, false, 0)); err == nil {
		_ = reader.List(ctx, list, options...)
	}
}

// namespace is --namespace, or else the current context's.
func (a *app) namespace() (string, error) {
	if given := lo.FromPtr(a.kube.Namespace); given != "" {
		return given, nil
	}
	if a.file != nil {
		return cmp.Or(a.file.Namespace, corev1.NamespaceDefault), nil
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
		a.listForCompletion(cmd.Context(), &namespaces)
		return lo.Map(namespaces.Items, func(namespace corev1.Namespace, _ int) string { return namespace.Name })
	})
}
