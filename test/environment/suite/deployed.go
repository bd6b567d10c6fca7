package suite

import (
	"context"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/test/environment"
)

// StartDeployed is Start for a spec that looks at the controller from the cluster. The controller has the chart's
// Deployment with the given variables, a pod that takes port-forwards, and the Lease. The pod is on a managed node,
// which Nodes lists unless it is given a pool.
func StartDeployed(variables ...environment.Variables) *environment.Deployment {
	ginkgo.GinkgoHelper()
	return deploy(environment.UnderTest(), variables)
}

// StartStockDeployed is StartDeployed for the official controller.
func StartStockDeployed(variables ...environment.Variables) *environment.Deployment {
	ginkgo.GinkgoHelper()
	return deploy(environment.Stock, variables)
}

func deploy(binary environment.Binary, variables []environment.Variables) *environment.Deployment {
	ginkgo.GinkgoHelper()
	env := Env()
	ctx, cancel := context.WithCancel(context.Background())
	var following sync.WaitGroup
	ginkgo.DeferCleanup(func(ctx context.Context) {
		cancel()
		following.Wait()
		succeed(env.Undeploy(ctx))
	})
	succeed(env.AddManagedNode(ctx))
	deployment, err := env.Deploy(ctx, binary, lo.Assign(variables...))
	succeed(err)
	deployment.Report = func(format string, args ...any) { ginkgo.GinkgoWriter.Printf(format+"\n", args...) }
	following.Go(func() { deployment.Run(ctx) })
	return deployment
}

// HangPortForwards leaves port-forwards without an answer, until the spec ends or the returned function is called.
func HangPortForwards() (release func()) {
	release = Env().PortForwarder.Hang()
	ginkgo.DeferCleanup(release)
	return release
}

// InRegion gives the spec an account in another region. Call it first, or in a BeforeEach.
func InRegion(region string) {
	ginkgo.GinkgoHelper()
	succeed(Env().MoveTo(region, Seed()))
}
