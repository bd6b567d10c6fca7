package awssim

import (
	"net/http"
	"slices"
	"time"
)

// Call is a request that the simulator has answered.
type Call struct {
	// Action is the API's name for it, such as CreateFleet.
	Action string
	// Input points to the SDK's input type, such as ec2.CreateFleetInput.
	Input    any
	Received time.Time
	Err      *Error
}

// Calls returns the calls of the given actions so far, or of all actions, oldest first. It leaves out polls of an
// empty queue.
func (s *Simulator) Calls(actions ...string) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(call Call) bool {
		return len(actions) > 0 && !slices.Contains(actions, call.Action)
	})
}

// Inputs returns the inputs of one type so far, leaving out dry runs: Inputs[ec2.CreateFleetInput](simulator).
func Inputs[T any](s *Simulator) []*T {
	var inputs []*T
	for _, call := range s.Calls() {
		if input, ok := call.Input.(*T); ok && call.Err != errDryRun {
			inputs = append(inputs, input)
		}
	}
	return inputs
}

// Fault decides whether a call fails. It must not call the simulator.
type Fault func(Call) *Error

// Throttled is EC2's reply to too many requests.
var Throttled = &Error{Code: "RequestLimitExceeded", Message: "Request limit exceeded.", Status: http.StatusServiceUnavailable}

// Inject applies a fault to every call until the returned function is called.
func (s *Simulator) Inject(fault Fault) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, &fault)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.faults = slices.DeleteFunc(s.faults, func(f *Fault) bool { return f == &fault })
	}
}

// Throttle refuses a seeded random share of all calls.
func (s *Simulator) Throttle(share float64) (remove func()) {
	return s.Inject(func(Call) *Error {
		if s.random.Float64() < share {
			return Throttled
		}
		return nil
	})
}

func (s *Simulator) injectedError(call Call) *Error {
	for _, fault := range s.faults {
		if err := (*fault)(call); err != nil {
			return err
		}
	}
	return nil
}

// SetLatency delays every call of an action.
func (s *Simulator) SetLatency(action string, latency time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latency[action] = latency
}

func (s *Simulator) latencyOf(action string) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latency[action]
}

// Offering is one thing that a fleet can launch.
type Offering struct {
	InstanceType string
	Zone         Zone
	// CapacityType is on-demand, spot or reserved.
	CapacityType string
}

// SetFleetErrors makes fleets fail on each offering for which errorCode returns a code, such as
// InsufficientInstanceCapacity. Nil ends that. The function must not call the simulator.
func (s *Simulator) SetFleetErrors(errorCode func(Offering) string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.capacity = errorCode
}

// SetTemplateQuota sets how many launch templates the account may hold.
func (s *Simulator) SetTemplateQuota(quota int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.templateQuota = quota
}

// SetClusterVersion sets the version that EKS reports. Karpenter asks only with EKS_CONTROL_PLANE=true.
func (s *Simulator) SetClusterVersion(version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clusterVersion = version
}
