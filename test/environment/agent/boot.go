package agent

import (
	"context"
	"fmt"
	"maps"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

// rebootTime is how long an instance takes to come back.
const rebootTime = 5 * time.Second

// BootFailures returns why instances will never join, by instance ID.
func (a *Agent) BootFailures() map[string]error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.bootFailures)
}

func (a *Agent) boot(ctx context.Context, name string) error {
	instance := a.instance(name)
	if instance.Terminated {
		return nil
	}
	k := readUserData(instance.Template.UserData)
	if err := k.validate(); err != nil {
		a.failBoot(instance, err)
		return nil
	}
	_, err := a.as(name).Nodes().Create(ctx, newNode(instance, k), metav1.CreateOptions{FieldManager: "kubelet"})
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		a.failBoot(instance, err)
		return nil
	}
	if client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	a.queue.AddAfter(task{initializeNode, name}, cloudControllerDelay)
	return nil
}

func (a *Agent) failBoot(instance awssim.Instance, err error) {
	fmt.Fprintf(os.Stderr, "instance %s cannot join: %v\n", instance.ID, err)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bootFailures[instance.ID] = err
}

func (a *Agent) reboot(ctx context.Context, name string) error {
	if _, err := a.RestartKubelet(ctx, name); err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"status":{"nodeInfo":{"bootID":%q}}}`, bootID(a.instance(name)))
	_, err := a.as(name).Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "kubelet"}, "status")
	return err
}

func bootID(instance awssim.Instance) string {
	return fmt.Sprintf("%s-%d", instance.ID, instance.Reboots)
}
