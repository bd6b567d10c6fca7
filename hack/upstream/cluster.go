package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/object"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	"github.com/plumbline/plumbline/test/environment/process"
)

// gates are those that the specs take to be on.
var gates = environment.Variables{
	"FEATURE_GATES":     "ReservedCapacity=true,NodeRepair=true,StaticCapacity=true,CapacityBuffer=true",
	"AWS_FEATURE_GATES": "RebootForRepair=true",
}

// schedulerPod stands for the static pod by which the specs for default spread constraints know that kube-scheduler has
// their profile. Here it has, though it reads it from another path.
const schedulerPod = `
apiVersion: v1
kind: Pod
metadata: {name: kube-scheduler, namespace: kube-system, labels: {component: kube-scheduler}}
spec:
  schedulerName: sandbox
  containers:
    - {name: kube-scheduler, image: kube-scheduler, args: [--config=/etc/kubernetes/karpenter-scheduler-config/kube-scheduler-config.yaml]}`

// serviceReader lets the controller list Services, as it must to apply default spread constraints.
const serviceReader = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: karpenter-default-constraints}
rules:
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: karpenter-default-constraints}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: karpenter-default-constraints}
subjects: [{kind: ServiceAccount, name: karpenter, namespace: kube-system}]`

// cluster is an environment that is set up as upstream's suites expect.
type cluster struct {
	*environment.Environment
	deployment *environment.Deployment
	cancel     func()
	following  sync.WaitGroup
}

// starting lets one cluster start at a time. That takes far more CPU than running it, and several at once time out on a
// busy machine.
var starting sync.Mutex

func startCluster(ctx context.Context, binary environment.Binary) (*cluster, error) {
	starting.Lock()
	defer starting.Unlock()
	env, err := environment.New(ctx, 1)
	if err != nil {
		return nil, err
	}
	c := &cluster{Environment: env}
	ctx, c.cancel = context.WithCancel(ctx)
	if err = errors.Join(c.writeNodeClass(), c.configureScheduler(ctx)); err == nil {
		c.deployment, err = env.Deploy(ctx, binary, gates)
	}
	if err != nil {
		c.stop()
		return nil, err
	}
	c.following.Go(func() { c.deployment.Run(ctx) })
	return c, nil
}

// stop may be called on nil.
func (c *cluster) stop() {
	if c != nil {
		c.cancel()
		c.following.Wait()
		c.Stop()
	}
}

func (c *cluster) nodeClassPath() string { return filepath.Join(c.Dir, "nodeclass.yaml") }

// writeNodeClass gives the class four zones, which the specs for default spread constraints need.
func (c *cluster) writeNodeClass() error {
	class := environment.NodeClass("default")
	class.SetGroupVersionKind(object.GVK(class))
	class.Spec.SubnetSelectorTerms = append(class.Spec.SubnetSelectorTerms, awsv1.SubnetSelectorTerm{ID: c.AWS.Zones()[3].SubnetID})
	content, err := yaml.Marshal(map[string]any{"apiVersion": class.APIVersion, "kind": class.Kind, "metadata": class.ObjectMeta, "spec": class.Spec})
	return errors.Join(err, os.WriteFile(c.nodeClassPath(), content, 0o600))
}

func (c *cluster) configureScheduler(ctx context.Context) error {
	content, err := os.ReadFile(filepath.Join(c.Paths.Core, "test", "suites", "regression", "testdata", "kube-scheduler-config.yaml"))
	if err != nil {
		return err
	}
	var config struct{ Profiles []any }
	if err := yaml.Unmarshal(content, &config); err != nil {
		return err
	}
	return errors.Join(c.ControlPlane.RestartScheduler(config.Profiles), c.Apply(ctx, schedulerPod), c.Apply(ctx, serviceReader))
}

func (c *cluster) nodePoolPath() string { return filepath.Join(c.Dir, "nodepool.yaml") }

// writeNodePool writes the AWS provider's pool for these suites. The specs for buffers count nodes of two vCPUs, but
// narrow the pool to those only for KWOK, so that is done here.
func (c *cluster) writeNodePool(s spec) error {
	content, err := os.ReadFile(filepath.Join(c.Paths.Provider, "test", "pkg", "environment", "aws", "default_nodepool.yaml"))
	if err != nil {
		return err
	}
	var pool karpv1.NodePool
	if err := yaml.Unmarshal(content, &pool); err != nil {
		return err
	}
	if strings.HasPrefix(s.name, "CapacityBuffer ") {
		pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, environment.In(awsv1.LabelInstanceCPU, "2"))
	}
	content, err = yaml.Marshal(&pool)
	return errors.Join(err, os.WriteFile(c.nodePoolPath(), content, 0o600))
}

// delaysFor gives the specs for buffers nodes that take a while to boot, as real ones do. Karpenter learns that a node
// holds a buffer only at its next round, up to 30 seconds later, and removes a node that is ready much sooner as empty.
func delaysFor(s spec) awssim.Delays {
	delays := awssim.DefaultDelays()
	if strings.HasPrefix(s.name, "CapacityBuffer ") {
		delays.Pending = 20 * time.Second
	}
	return delays
}

// chaosPort is held by a Chaos spec. Each serves metrics on port 8080, and panics if that is taken.
var chaosPort sync.Mutex

// run runs one spec, with the conditions that the AWS provider's Makefile passes.
func (c *cluster) run(ctx context.Context, s spec, logPath string) (result, error) {
	if strings.HasPrefix(s.name, "Chaos ") {
		chaosPort.Lock()
		defer chaosPort.Unlock()
	}
	report := filepath.Join(c.Dir, "report.json")
	if err := errors.Join(os.RemoveAll(report), os.RemoveAll(logPath), c.writeNodePool(s)); err != nil {
		return result{}, err
	}
	c.AWS.SetDelays(delaysFor(s))
	cmd := exec.CommandContext(ctx, s.suite, s.focus(), "-ginkgo.v", "-ginkgo.no-color", "-ginkgo.silence-skips", "-ginkgo.json-report="+report,
		"-default-nodeclass="+c.nodeClassPath(), "-default-nodepool="+c.nodePoolPath(),
		"-repair-condition=AcceleratedHardwareReady=False/NvidiaXID79Error", "-reboot-condition=AcceleratedHardwareReady=False/NvidiaXID46Error")
	cmd.Env = []string{"KUBECONFIG=" + c.ControlPlane.Kubeconfig, "AWS_EC2_METADATA_DISABLED=true"}
	suite, err := process.Start(cmd, logPath)
	if err != nil {
		return result{}, err
	}
	ended := suite.Final()
	if ctx.Err() != nil {
		return result{}, ctx.Err()
	}
	reports, err := readReport(report)
	r := resultOf(s, reports)
	if err != nil {
		r.Message = fmt.Sprintf("the suite ended with %s and no report", ended)
	}
	return r, nil
}

func (c *cluster) controllerLog() []byte {
	content, _ := os.ReadFile(c.deployment.LogPath)
	return content
}
