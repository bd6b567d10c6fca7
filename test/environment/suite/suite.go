// Package suite is the vocabulary of the end-to-end specs. Import it with a dot, as one does Ginkgo.
//
// A suite shares one control plane. Each spec gets an empty cluster, a new AWS account and no controller.
package suite

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

// Every spec has exactly one of these labels, and `make test-stock` checks that it is true.
var (
	// Parity specs pass on stock too.
	Parity = ginkgo.Label("parity")
	// Ours fail on stock.
	Ours = ginkgo.Label("ours")
)

var (
	// Cluster is the cluster under test, simulated or real.
	Cluster *environment.Connection
	// local is nil when the suite is aimed at a real cluster.
	local *environment.Environment
)

// Run runs a package's specs.
func Run(t *testing.T, name string) {
	gomega.RegisterFailHandler(ginkgo.Fail)
	// A busy machine needs the patience. On stock, it is how long each of our specs takes to fail.
	gomega.SetDefaultEventuallyTimeout(lo.Ternary(environment.UnderTest() == environment.Stock, 90*time.Second, 4*time.Minute))
	gomega.SetDefaultEventuallyPollingInterval(250 * time.Millisecond)
	gomega.SetDefaultConsistentlyPollingInterval(250 * time.Millisecond)

	ginkgo.BeforeSuite(func(ctx context.Context) {
		if kubeconfig := os.Getenv("PLUMBLINE_TEST_EKS_KUBECONFIG"); kubeconfig != "" {
			connect(ctx, kubeconfig)
			return
		}
		var err error
		local, err = environment.New(ctx, Seed())
		gomega.Expect(err).NotTo(gomega.HaveOccurred())
		ginkgo.DeferCleanup(local.Stop)
		Cluster = local.Connection
	})
	ginkgo.BeforeEach(func() {
		labels := ginkgo.CurrentSpecReport().Labels()
		gomega.Expect(slices.Contains(labels, Parity[0])).NotTo(gomega.Equal(slices.Contains(labels, Ours[0])), "label the spec either Parity or Ours")
		if local != nil {
			ginkgo.DeferCleanup(func(ctx context.Context) { gomega.Expect(local.Reset(ctx, Seed())).To(gomega.Succeed()) })
		}
	})
	ginkgo.JustAfterEach(func() {
		if local != nil && ginkgo.CurrentSpecReport().Failed() {
			for _, controller := range local.Controllers() {
				ginkgo.GinkgoWriter.Printf("The end of a controller's log:\n%s\n", controller.Log())
			}
		}
	})
	suiteConfig, reporterConfig := ginkgo.GinkgoConfiguration()
	if dir := os.Getenv("PLUMBLINE_TEST_REPORTS"); dir != "" {
		reporterConfig.JSONReport = filepath.Join(dir, name+".json")
	}
	ginkgo.RunSpecs(t, name, suiteConfig, reporterConfig)
}

func connect(ctx context.Context, kubeconfig string) {
	environment.ClusterName = os.Getenv("PLUMBLINE_TEST_EKS_CLUSTER")
	gomega.Expect(environment.ClusterName).NotTo(gomega.BeEmpty(), "PLUMBLINE_TEST_EKS_KUBECONFIG needs PLUMBLINE_TEST_EKS_CLUSTER, the cluster's name")
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
	Cluster, err = environment.Connect(ctx, config)
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
	ginkgo.DeferCleanup(Cluster.Close)
	gomega.SetDefaultEventuallyTimeout(15 * time.Minute)
	gomega.SetDefaultEventuallyPollingInterval(5 * time.Second)
}

// Seed is the simulator's seed: PLUMBLINE_TEST_SEED, or 1.
func Seed() uint64 {
	value := os.Getenv("PLUMBLINE_TEST_SEED")
	if value == "" {
		return 1
	}
	seed, err := strconv.ParseUint(value, 10, 64)
	gomega.Expect(err).NotTo(gomega.HaveOccurred(), "PLUMBLINE_TEST_SEED")
	return seed
}

// Env returns the simulated environment. On a real cluster it skips the spec.
func Env() *environment.Environment {
	if local == nil {
		ginkgo.Skip("the spec needs the simulator")
	}
	return local
}

// AWS returns the simulator. On a real cluster it skips the spec.
func AWS() *awssim.Simulator { return Env().AWS }

// Running makes sure that the controller under test runs, with its default settings. A real cluster has its own.
func Running() {
	ginkgo.GinkgoHelper()
	if local != nil {
		Start()
	}
}

// Start runs the controller under test: Plumbline, or stock under `make test-stock`.
func Start(variables ...environment.Variables) *environment.Controller {
	ginkgo.GinkgoHelper()
	return start(environment.UnderTest(), variables)
}

// StartStock runs the official controller.
func StartStock(variables ...environment.Variables) *environment.Controller {
	ginkgo.GinkgoHelper()
	return start(environment.Stock, variables)
}

func start(binary environment.Binary, variables []environment.Variables) *environment.Controller {
	ginkgo.GinkgoHelper()
	controller, err := Env().StartController(context.Background(), binary, variables...)
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
	return controller
}

// Gates sets PLUMBLINE_FEATURE_GATES.
func Gates(value string) environment.Variables {
	return environment.Variables{"PLUMBLINE_FEATURE_GATES": value}
}

// Metric is for Eventually. It sums the series that have the labels, written as name, value, name, value.
func Metric(controller *environment.Controller, name string, labels ...string) func() (float64, error) {
	return func() (float64, error) {
		value, err := controller.Metric(context.Background(), name, labels...)
		if err != nil {
			return 0, fmt.Errorf("scraping %s: %w", name, err)
		}
		return value, nil
	}
}
