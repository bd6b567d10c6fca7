// Package check reports the findings of internal/diagnose/check as ConfigurationProblem events and a gauge.
// It writes to no object, so it cannot change readiness.
package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/check"
)

// recheckInterval catches what changes in AWS alone, and renews events before they expire.
const recheckInterval = 10 * time.Minute

// Controller checks every NodePool and EC2NodeClass.
type Controller struct {
	kube           client.Reader
	instanceTypes  instancetype.Provider
	prober         *prober
	pools, classes *reporter
}

// NewController returns a controller that reads through kube, which should be the manager's cache.
func NewController(kube client.Reader, clk clock.PassiveClock, recorder events.Recorder, instanceTypes instancetype.Provider, selectors Selectors) *Controller {
	return &Controller{
		kube: kube, instanceTypes: instanceTypes, prober: newProber(selectors),
		pools: newReporter("NodePool", clk, recorder), classes: newReporter("EC2NodeClass", clk, recorder),
	}
}

// Name is the controller's name in logs and metrics.
func (c *Controller) Name() string { return "plumbline.check" }

// Register watches each kind, and rechecks an object when the other that it depends on changes.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	changed := builder.WithPredicates(inputsChanged)
	return errors.Join(
		builder.ControllerManagedBy(m).Named(c.Name()+".nodepool").
			For(&karpv1.NodePool{}, changed).
			Watches(&awsv1.EC2NodeClass{}, handler.EnqueueRequestsFromMapFunc(c.requestsForPools), changed).
			Complete(reconcile.Func(c.reconcilePool)),
		builder.ControllerManagedBy(m).Named(c.Name()+".ec2nodeclass").
			For(&awsv1.EC2NodeClass{}, changed).
			Watches(&karpv1.NodePool{}, handler.EnqueueRequestsFromMapFunc(requestForClass), changed).
			Complete(reconcile.Func(c.reconcileClass)),
	)
}

func (c *Controller) reconcilePool(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	ctx = injection.WithControllerName(ctx, c.Name())
	pool := &karpv1.NodePool{}
	if err := c.kube.Get(ctx, request.NamespacedName, pool); err != nil || !pool.DeletionTimestamp.IsZero() {
		c.pools.forget(request.Name)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	facts, err := c.facts(ctx, pool)
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: c.pools.report(pool, check.NodePool(ctx, pool, facts))}, nil
}

func (c *Controller) facts(ctx context.Context, pool *karpv1.NodePool) (check.Facts, error) {
	facts := check.Facts{IgnoreMinValues: coreoptions.FromContext(ctx).MinValuesPolicy == coreoptions.MinValuesPolicyBestEffort}
	if apis.ClassName(pool) == "" {
		return facts, nil
	}
	class := &awsv1.EC2NodeClass{}
	if err := c.kube.Get(ctx, client.ObjectKey{Name: apis.ClassName(pool)}, class); err != nil {
		if facts.ClassMissing = apierrors.IsNotFound(err); facts.ClassMissing {
			var classes awsv1.EC2NodeClassList
			err = c.kube.List(ctx, &classes)
			facts.ClassNames = slices.Sorted(slices.Values(lo.Map(classes.Items, func(class awsv1.EC2NodeClass, _ int) string { return class.Name })))
		}
		return facts, err
	}
	facts.Class = class
	if types, err := c.instanceTypes.List(ctx, class); err == nil {
		facts.AllInstanceTypes, facts.InstanceTypes = types, c.instanceTypes.FilterForNodeClass(ctx, types, class)
	} else {
		// The class is not ready, and says why. The checks that need no instance types still run.
		log.FromContext(ctx).V(1).Info("checking without instance types", "reason", err.Error())
	}
	return facts, nil
}

func (c *Controller) reconcileClass(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	ctx = injection.WithControllerName(ctx, c.Name())
	class := &awsv1.EC2NodeClass{}
	if err := c.kube.Get(ctx, request.NamespacedName, class); err != nil || !class.DeletionTimestamp.IsZero() {
		c.classes.forget(request.Name)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	pools, err := c.poolsOf(ctx, class.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: c.classes.report(class, check.NodeClass(class, pools, c.prober.probe(ctx, class)))}, nil
}

func (c *Controller) poolsOf(ctx context.Context, class string) ([]*karpv1.NodePool, error) {
	var pools karpv1.NodePoolList
	if err := c.kube.List(ctx, &pools); err != nil {
		return nil, fmt.Errorf("listing NodePools: %w", err)
	}
	return lo.Filter(lo.ToSlicePtr(pools.Items), func(pool *karpv1.NodePool, _ int) bool { return apis.ClassName(pool) == class }), nil
}

func (c *Controller) requestsForPools(ctx context.Context, class client.Object) []reconcile.Request {
	pools, _ := c.poolsOf(ctx, class.GetName()) // the periodic recheck makes up for a failure
	return lo.Map(pools, func(pool *karpv1.NodePool, _ int) reconcile.Request {
		return reconcile.Request{NamespacedName: client.ObjectKeyFromObject(pool)}
	})
}

func requestForClass(_ context.Context, object client.Object) []reconcile.Request {
	if pool, ok := object.(*karpv1.NodePool); ok && apis.ClassName(pool) != "" {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: apis.ClassName(pool)}}}
	}
	return nil
}
