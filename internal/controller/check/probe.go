package check

import (
	"context"
	"fmt"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/securitygroup"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"github.com/patrickmn/go-cache"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/plumbline/plumbline/internal/diagnose/check"
)

const (
	// An answer is also dropped as soon as the class's spec changes, or its selectors find something else.
	answerTTL = time.Hour
	// Upstream's providers hold a lock while they call EC2, and launches wait on the subnet provider's.
	probeTimeout = 5 * time.Second
)

// Selectors are upstream's providers. Asking them, and not matching tags here, keeps EC2's own rules for wildcards.
type Selectors struct {
	Subnets        subnet.Provider
	SecurityGroups securitygroup.Provider
	AMIs           amifamily.Provider
}

type prober struct {
	Selectors
	answers *cache.Cache
}

func newProber(selectors Selectors) *prober {
	return &prober{selectors, cache.New(answerTTL, answerTTL)}
}

func (p *prober) probe(ctx context.Context, class *awsv1.EC2NodeClass) check.Probe {
	return func(selector check.Selector, index int) (matches, known bool) {
		key := fmt.Sprintf("%s/%d/%s/%d/%s", class.UID, class.Generation, selector, index, resolved(class))
		if answer, ok := p.answers.Get(key); ok {
			return answer.(bool), true
		}
		count, err := p.count(ctx, class, selector, index, key)
		if err != nil {
			log.FromContext(ctx).V(1).Info("could not test a selector term", "selector", selector, "index", index, "reason", err.Error())
			return false, false
		}
		p.answers.SetDefault(key, count > 0)
		return count > 0, true
	}
}

// count lists what one term finds, through a class that has only that term. The providers cache by UID, so that class
// gets a UID of its own, and its result is never taken for the real one's.
func (p *prober) count(ctx context.Context, class *awsv1.EC2NodeClass, selector check.Selector, index int, key string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	single := &awsv1.EC2NodeClass{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s/%s[%d]", class.Name, selector, index), UID: types.UID(key)}}
	switch selector {
	case check.Subnets:
		single.Spec.SubnetSelectorTerms = class.Spec.SubnetSelectorTerms[index : index+1]
		found, err := p.Subnets.List(ctx, single)
		return len(found), err
	case check.SecurityGroups:
		single.Spec.SecurityGroupSelectorTerms = class.Spec.SecurityGroupSelectorTerms[index : index+1]
		found, err := p.SecurityGroups.List(ctx, single)
		return len(found), err
	case check.AMIs:
		single.Spec.AMISelectorTerms = class.Spec.AMISelectorTerms[index : index+1]
		found, err := p.AMIs.List(ctx, single)
		return len(found), err
	}
	return 0, fmt.Errorf("unknown selector %s", selector)
}
