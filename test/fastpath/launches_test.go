package fastpath

import (
	"context"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go/middleware"
	"github.com/samber/lo"
)

// A fleetLog records the calls of CreateFleet. EC2's choice among types of one price is chance, and all later rounds
// depend on it, so the second run of a scenario is given the answers that the first one got.
type fleetLog struct {
	mu       sync.Mutex
	requests []*ec2.CreateFleetInput
	answers  []fleetAnswer
	replay   []fleetAnswer
}

type fleetAnswer struct {
	output ec2.CreateFleetOutput
	err    error
}

func (l *fleetLog) intercept(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("fleetLog", l.handle), middleware.Before)
}

func (l *fleetLog) handle(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	request, isFleet := in.Parameters.(*ec2.CreateFleetInput)
	if !isFleet {
		return next.HandleInitialize(ctx, in)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var answer fleetAnswer
	if call := len(l.requests); call < len(l.replay) {
		answer = l.replay[call]
	} else {
		out, _, err := next.HandleInitialize(ctx, in)
		output, _ := out.Result.(*ec2.CreateFleetOutput)
		answer = fleetAnswer{lo.FromPtr(output), err}
	}
	l.requests, l.answers = append(l.requests, request), append(l.answers, answer)
	// The caller gets a copy, as it adds errors of its own.
	return middleware.InitializeOutput{Result: &answer.output}, middleware.Metadata{}, answer.err
}

// withoutChance describes a request, given the price of each type of its claim. A launch takes the 60 cheapest types.
// Where the last of them tie with others, upstream picks by the order of a map, so only their number and price are told.
func withoutChance(request ec2.CreateFleetInput, prices map[string]float64) any {
	type row struct {
		Template *ec2types.FleetLaunchTemplateSpecificationRequest
		Override ec2types.FleetLaunchTemplateOverridesRequest
	}
	var rows []row
	requested := map[string]float64{}
	for _, config := range request.LaunchTemplateConfigs {
		for _, override := range config.Overrides {
			rows = append(rows, row{config.LaunchTemplateSpecification, override})
			requested[string(override.InstanceType)] = prices[string(override.InstanceType)]
		}
	}
	request.ClientToken, request.LaunchTemplateConfigs = nil, nil
	dearest := lo.Max(lo.Values(requested))
	taken, tied := lo.Count(lo.Values(requested), dearest), lo.Count(lo.Values(prices), dearest)
	if taken < tied {
		rows = lo.Reject(rows, func(r row, _ int) bool { return requested[string(r.Override.InstanceType)] == dearest })
	}
	return map[string]any{"request": request, "rows": rows, "dearest": dearest, "atThatPrice": taken, "tiedForLast": taken < tied}
}
