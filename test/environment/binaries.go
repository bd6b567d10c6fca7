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

	"github.com/plumbline/plumbline/internal/upstream/line"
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
	// The chart and the CRDs must be those of the line that is compiled in, with or without make's flags.
	modules := "-modfile=" + filepath.Join(root, line.Built.ModuleFile())
	provider, providerErr := moduleDir(ctx, modules, ProviderModule)
	core, coreErr := moduleDir(ctx, modules, "sigs.k8s.io/karpenter")
	kubernetes := cmp.Or(os.Getenv("KUBERNETES_BIN"), filepath.Join(root, ".cache", "kubernetes", "bin"))
	return Paths{Root: root, Provider: provider, Core: core, Kubernetes: kubernetes}, errors.Join(rootErr, providerErr, coreErr)
}

func moduleDir(ctx context.Context, args ...string) (string, error) {
	dir, err := output(exec.CommandContext(ctx, "go", append([]string{"list", "-m", "-f", "{{.Dir}}"}, args...)...))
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
	Plumbline Binary = "controller"
	Stock     Binary = "stock-controller"
)

// Binary returns the path of a controller. Each older line has a folder of its own in bin.
func (p Paths) Binary(binary Binary) string {
	if line.Built == line.Newest {
		return filepath.Join(p.Root, "bin", string(binary))
	}
	return filepath.Join(p.Root, "bin", line.Built.Name, string(binary))
}

// UnderTest is Plumbline, or Stock when PLUMBLINE_TEST_STOCK=true.
func UnderTest() Binary {
	if os.Getenv("PLUMBLINE_TEST_STOCK") == "true" {
		return Stock
	}
	return Plumbline
}

func mustExist(path, target string) error {
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("%w: run `make %s KARPENTER=%s` first", err, target, line.Built.Name)
	}
	return nil
}
