package pod

import "context"

// observations are the causes that can be read off the cluster. They come before any search, because a real node
// outranks a simulated one. The first that reports true gives the answer.
var observations = []func(*inquiry, context.Context) (Explanation, bool){
	(*inquiry).othersPod,
	(*inquiry).blockedVolume,
	(*inquiry).unmarked,
	(*inquiry).daemonPod,
	(*inquiry).ignored,
	(*inquiry).tooLarge,
	(*inquiry).givenUp,
	(*inquiry).othersVolume,
}

// rules are all that can keep a pod from a pool's new nodes. The search takes the first ones as given, and blames the
// last ones first.
var rules = []*rule{
	&volumeRule,
	&poolLabelRule,
	&requirementRule,
	&selectorRule,
	&requestRule,
	&hostPortRule,
	&minValuesRule,
	&taintRule,
	&avoiderRule,
	&podAffinityRule,
	&spreadRule,
	&domainRule,
	&subnetsRule,
	&amiRule,
	&limitRule,
	&obstacleRule,
}

// A rule is one kind of constraint. Its file has its facts, its words and its fixes.
type rule struct {
	// kind is the name by which other rules can find its constraints.
	kind kind
	side side
	// step is the step of a funnel that applies it.
	step string
	// cost is how far one such constraint puts a pool from taking the pod.
	cost int
	// constraints finds the problem's. It may read those of earlier rules.
	constraints func(*problem, context.Context) constraints

	// choice is set if its constraints are lists of values that someone chose, and so may be too narrow.
	choice bool
	// external is set if nothing in the cluster can lift its constraints, so that only a wider choice gets round one.
	external bool
	// findFirst, if set, may settle the problem before the search. reblame may then move the blame within any finding.
	findFirst func(*problem, context.Context) *finding
	reblame   func(*finding)
	// specify, if set, narrows its facts to the instance types that matter in a finding.
	specify func(*problem, context.Context, *finding)

	// cause, if set, is asked about each conflict in which the rule has a part. The last rule to name a cause is
	// right, unless one that prevails names one too.
	cause    causeFunc
	prevails bool
	// detail, if set, adds the figure that makes a conflict plain, when the rule is blamed for it.
	detail func(*problem, context.Context, Cause, *finding) string
}

type kind string

// A side is a rule's place in the sentence that states a conflict.
type side int

const (
	// sideAsked is what the pod wants, and sideOffered what a pool, a class or other pods allow.
	sideAsked side = iota
	sideOffered
	// sideRefused is a last no, to a node that would otherwise do.
	sideRefused
)

// The costs rank pools by how far they are from taking the pod. A taint says "not for you", so a tainted pool is
// further than one that is full or too small. But it is nearer than one with the wrong kind of machine.
const (
	costOfWaiting   = 2
	costOfReadiness = 3
	costOfChange    = 6
	costOfTaint     = 7
	costOfWrongKind = 8
)

// A causeFunc returns "" to leave the conflict to another rule. blamed tells whether the culprit is the rule's own.
type causeFunc func(p *problem, f *finding, blamed bool) (Cause, Waiting)

func always(cause Cause) causeFunc {
	return func(*problem, *finding, bool) (Cause, Waiting) { return cause, WaitingWillNotHelp }
}

func ifBlamed(cause Cause) causeFunc {
	return func(_ *problem, _ *finding, blamed bool) (Cause, Waiting) {
		if !blamed {
			return "", ""
		}
		return cause, WaitingWillNotHelp
	}
}
