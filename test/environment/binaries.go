package environment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ProviderModule is upstream's AWS provider, whose chart, CRDs and examples the environment reads.
const ProviderModule = "github.com/aws/karpenter-provider-aws"

// Paths locate what the environment runs.
type Paths struct {
	// Root is the checkout. Provider is ProviderModule in the module cache.
	Root, Provider string
	// Core is Karpenter's core module in the module cache.
	Core string
	// Kubernetes holds etcd, kube-apiserver, kube-scheduler, kube-controller-manager, kubectl and helm.
	Kubernetes string
}

// FindPaths works from anywhere in the checkout.
func FindPaths(ctx context.Context) (Paths, error) {
	root, rootErr := moduleDir(ctx, "github.com/plumbline/plumbline")
	provider, providerErr := moduleDir(ctx, ProviderModule)
	core, coreErr := moduleDir(ctx, "sigs.k8s.io/karpenter")
	kubernetes := cmp.Or(os.Getenv("KUBERNETES_BIN"), filepath.Join(root, ".cache", "kubernetes", "bin"))
	return Paths{Root: root, Provider: provider, Core: core, Kubernetes: kubernetes}, errors.Join(rootErr, providerErr, coreErr)
}

func moduleDir(ctx context.Context, module string) (string, error) {
	dir, err := output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module))
	return strings.TrimSpace(string(dir)), err
}

// output runs a short command, and puts what it complained of in the error.
func output(cmd *exec.Cmd) ([]byte, error) {
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("%s: %w: %s", cmd, err, exit.Stderr)
	}
	return out, err
}

// Binary is a controller that `make controllers` builds.
type Binary string

// The two controllers.
const (
	Plumbline Binary = "bin/controller"
	Stock     Binary = "bin/stock-controller"
)

// UnderTest is Plumbline, or Stock when PLUMBLINE_TEST_STOCK=true.
func UnderTest() Binary {
	if os.Getenv("PLUMBLINE_TEST_STOCK") == "true" {
		return Stock
	}
	return Plumbline
}

func mustExist(path, target string) error {
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("%w: run `make %s` first", err, target)
	}
	return nil
}
