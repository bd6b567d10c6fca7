package awssim

import "time"

// Delays are how long EC2 takes to catch up with itself. The zero value has none.
type Delays struct {
	// TemplateUnknown is how long fleets and Describe calls deny that a slow new template exists. Its name is taken
	// all the same. SlowTemplates is the share of templates, from 0 to 1, that are slow.
	TemplateUnknown time.Duration
	SlowTemplates   float64
	// InstanceUnknown and Pending both count from the launch.
	InstanceUnknown, Pending time.Duration
	ShuttingDown             time.Duration
}

// DefaultDelays are our own choice, as AWS publishes none: long enough to be noticed, and short enough for specs.
func DefaultDelays() Delays {
	return Delays{
		TemplateUnknown: 2 * time.Second, SlowTemplates: 0.1,
		InstanceUnknown: 500 * time.Millisecond, Pending: 1500 * time.Millisecond, ShuttingDown: 2 * time.Second,
	}
}

// SetDelays applies to the templates that are created, and the instances that are launched or terminated, from now on.
func (s *Simulator) SetDelays(delays Delays) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delays = delays
}

// nextTemplateKnown decides when a template that is created now becomes known.
func (s *Simulator) nextTemplateKnown() time.Time {
	if s.slowness.Float64() < s.delays.SlowTemplates {
		return time.Now().Add(s.delays.TemplateUnknown)
	}
	return time.Time{}
}

func reached(moment time.Time) bool { return !time.Now().Before(moment) }
