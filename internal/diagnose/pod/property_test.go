package pod_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

var (
	plantedCases = flag.Int("planted", 500, "how many planted faults the property test must explain")
	firstSeed    = flag.Uint64("first-seed", 1, "the property test's first seed")

	// smallCatalog keeps the judge quick. It has both architectures, GPUs, local disks and a range of sizes.
	smallCatalog = instancetypes.New(lo.Filter(catalog.InstanceTypes(), func(info ec2types.InstanceTypeInfo, _ int) bool {
		family, size, _ := strings.Cut(string(info.InstanceType), ".")
		return slices.Contains([]string{"t3", "m5", "c6g", "r7g", "m5d", "g4dn", "c6a"}, family) && slices.Contains([]string{"large", "2xlarge", "8xlarge"}, size)
	}), catalog.OfferingsByZoneID())
)

// A scene is a random cluster that can launch a known node for its pod.
type scene struct {
	*world
	*rand.Rand
	t      *testing.T
	node   *cloudprovider.InstanceType
	subnet awsv1.Subnet
}

func pick[T any](r *rand.Rand, items ...T) T { return items[r.IntN(len(items))] }

func (s *scene) sometimes(do func()) {
	if s.IntN(3) == 0 {
		do()
	}
}

// label returns one of the node's labels, and a value that other nodes have instead.
func (s *scene) label() (key, value, other string) {
	key = pick(s.Rand, zoneKey, zoneIDKey, typeKey, archKey, awsv1.LabelInstanceFamily, awsv1.LabelInstanceSize, awsv1.LabelInstanceCPU)
	value = lo.ValueOr(map[string]string{zoneKey: s.subnet.Zone, zoneIDKey: s.subnet.ZoneID}, key, s.node.Requirements.Get(key).Any())
	others := lo.FlatMap(s.types, func(it *cloudprovider.InstanceType, _ int) []string { return it.Requirements.Get(key).Values() })
	slices.Sort(others)
	return key, value, pick(s.Rand, lo.Without(others, value)...)
}

func (s *scene) harmlessRequirement() karpv1.NodeSelectorRequirementWithMinValues {
	key, value, other := s.label()
	return pick(s.Rand, isIn(key, value), isIn(key, value, other), karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: "NotIn", Values: []string{other}})
}

func newScene(t *testing.T, seed uint64) *scene {
	s := &scene{t: t, world: newWorld(), Rand: rand.New(rand.NewPCG(seed, 0))} //nolint:gosec // seeded on purpose
	s.catalog, s.zoneIDTopology = smallCatalog, seed%3 > 0
	ctx, _, _ := s.cluster(t)
	s.node, s.subnet = pick(s.Rand, lo.Must(s.GetInstanceTypes(ctx, nil))...), pick(s.Rand, s.class.Status.Subnets...)
	for range s.IntN(4) {
		s.require(s.harmlessRequirement())
	}
	s.addRivals()
	s.request("cpu", fmt.Sprint(s.node.Capacity.Cpu().MilliValue()/int64(2+s.IntN(8)), "m"))
	s.request("memory", fmt.Sprint(s.node.Capacity.Memory().Value()>>20/int64(3+s.IntN(8)), "Mi"))
	s.sometimes(func() { s.pod.Spec.Containers = append(s.pod.Spec.Containers, newPod("sidecar").Spec.Containers...) })
	s.sometimes(func() { key, value, _ := s.label(); s.pod.Spec.NodeSelector[key] = value })
	s.sometimes(func() {
		r := s.harmlessRequirement()
		s.anyOf(corev1.NodeSelectorRequirement{Key: "retired", Operator: "Exists"}, corev1.NodeSelectorRequirement{Key: r.Key, Operator: r.Operator, Values: r.Values})
	})
	s.sometimes(func() {
		s.affinity().NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{{Weight: 1,
			Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "fast", Operator: "Exists"}}}}}
	})
	s.sometimes(func() { s.addVolume("data", s.subnet.Zone) })
	s.sometimes(func() { s.spread(pick(s.Rand, zoneKey, zoneIDKey, corev1.LabelHostname)) })
	s.sometimes(func() { s.addDaemonSet("logs", "cpu", "100m", "memory", "200Mi") })
	s.sometimes(func() { s.addDaemonSet("arm-agent", "cpu", "200m").NodeSelector = map[string]string{archKey: "arm64"} })
	s.sometimes(func() { s.pools[0].Spec.Limits = karpv1.Limits(quantities("cpu", "1000", "memory", "4Ti")) })
	return s
}

// addRivals aims the pod at the first pool, by label or toleration or both, and adds pools that it is not meant for.
// With no aim there are no rivals: a fault could then be mended as well by moving to one of them.
func (s *scene) addRivals() {
	byLabel, byTaint := s.IntN(3) > 0, s.IntN(3) > 0
	if byLabel {
		s.pools[0].Spec.Template.Labels, s.pod.Spec.NodeSelector["team"] = map[string]string{"team": "ours"}, "ours"
	}
	if byTaint {
		taint(s.pools[0], "ours")
		s.tolerate("ours")
	}
	for i := range lo.Ternary(byLabel || byTaint, s.IntN(4), 0) {
		rival := s.addPool(fmt.Sprint("rival-", i))
		rival.Spec.Weight, rival.Spec.Template.Labels = new(1+s.Int32N(9)), map[string]string{"team": rival.Name}
		if !byLabel || s.IntN(2) == 0 {
			taint(rival, rival.Name)
		}
	}
}

// A fault changes a scene, and returns the kind and the start of the field that must be named.
var faults = map[string]func(*scene) (kind, field string){
	"pod selects another value": func(s *scene) (string, string) {
		key, _, other := s.label()
		s.pod.Spec.NodeSelector[key] = other
		return "Pod", "spec.nodeSelector[" + key
	},
	"pod selects an unknown value": func(s *scene) (string, string) {
		key := pick(s.Rand, zoneKey, zoneIDKey, typeKey, "disk", awsv1.LabelInstanceGPUName)
		s.pod.Spec.NodeSelector[key] = "typo"
		return "Pod", "spec.nodeSelector[" + key
	},
	"pod affinity excludes the value": func(s *scene) (string, string) {
		key, value, _ := s.label()
		s.anyOf(pick(s.Rand, corev1.NodeSelectorRequirement{Key: key, Operator: "NotIn", Values: []string{value}},
			corev1.NodeSelectorRequirement{Key: awsv1.LabelInstanceCPU, Operator: "Gt", Values: []string{"16"}}))
		return "Pod", "spec.affinity.nodeAffinity"
	},
	"pod requests too much": func(s *scene) (string, string) {
		request := pick(s.Rand, [2]string{"cpu", "8"}, [2]string{"cpu", "40"}, [2]string{"memory", "31Gi"}, [2]string{"memory", "250Gi"},
			[2]string{"ephemeral-storage", "100Gi"}, [2]string{"nvidia.com/gpu", "1"}, [2]string{"example.com/dongle", "1"})
		s.request(request[0], request[1])
		return "Pod", "spec.containers[*].resources.requests." + request[0]
	},
	"pod takes a DaemonSet's port": func(s *scene) (string, string) {
		s.pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80, Protocol: "TCP"}}
		s.addDaemonSet("ingress").Containers[0].Ports = s.pod.Spec.Containers[0].Ports
		return "Pod", "spec.containers[0].ports[0]"
	},
	"pod avoids its zone": func(s *scene) (string, string) {
		s.addFullNode(s.subnet.Zone, "2").Labels["app"] = "noisy"
		s.affinity().PodAntiAffinity = apartFrom("noisy")
		return "Pod", "spec.affinity.podAntiAffinity"
	},
	"another pod repels it": func(s *scene) (string, string) {
		other := s.addFullNode(s.subnet.Zone, "2")
		other.Labels["app"], other.Spec.Affinity = "shy", &corev1.Affinity{PodAntiAffinity: apartFrom("app")}
		return "Pod", "spec.affinity.podAntiAffinity"
	},
	"spread over an unknown label": func(s *scene) (string, string) {
		s.spread("rack")
		return "Pod", "spec.topologySpreadConstraints[0]"
	},
	"volume in another zone": func(s *scene) (string, string) {
		s.addVolume("moved", pick(s.Rand, lo.Without([]string{zoneA, zoneB, zoneC, zoneD}, s.subnet.Zone)...))
		return "PersistentVolume", "spec.nodeAffinity"
	},
	"pool requires another value": func(s *scene) (string, string) {
		key, _, other := s.label()
		return "NodePool", s.require(isIn(key, pick(s.Rand, other, other, "7")))
	},
	"pool needs more variety": func(s *scene) (string, string) {
		return "NodePool", s.require(karpv1.NodeSelectorRequirementWithMinValues{Key: awsv1.LabelInstanceFamily, Operator: "Exists", MinValues: new(2 + s.IntN(6))}) + ".minValues"
	},
	"pool gains a taint": func(s *scene) (string, string) {
		taint(s.pools[0], "new")
		return "NodePool", "spec.template.spec.taints"
	},
	"pool label is misplaced": func(s *scene) (string, string) {
		s.pools[0].Labels, s.pools[0].Spec.Template.Labels = s.pools[0].Spec.Template.Labels, nil
		return "NodePool", "metadata.labels[team]"
	},
	"pool is at its limit": func(s *scene) (string, string) {
		limit := pick(s.Rand, [2]string{"cpu", "101"}, [2]string{"cpu", "90"}, [2]string{"nodes", "1"}, [2]string{"memory", "6Gi"})
		s.pools[0].Spec.Limits = karpv1.Limits(quantities(limit[0], limit[1]))
		s.addFullNode(s.subnet.Zone, "100").Labels["app"] = "old"
		return "NodePool", "spec.limits." + limit[0]
	},
	"another pool names a zone with no subnet": func(s *scene) (string, string) {
		lo.ForEach([]string{zoneA, zoneB, zoneC}, func(zone string, _ int) { s.addFullNode(zone, "2") })
		if s.spread(zoneKey); !s.schedulable(s.t) {
			s.pod.Spec.TopologySpreadConstraints = nil // the spread would be a second fault
		}
		taint(s.addPool("legacy", isIn(zoneKey, s.subnet.Zone, zoneD)), "legacy")
		return "NodePool legacy", "spec.template.spec.requirements"
	},
	"class loses the subnet": func(s *scene) (string, string) {
		i := slices.IndexFunc(s.class.Spec.SubnetSelectorTerms, func(term awsv1.SubnetSelectorTerm) bool { return term.ID == s.subnet.ID })
		s.class.Spec.SubnetSelectorTerms[i].ID = pick(s.Rand, " "+s.subnet.ID, s.subnet.ID+",", "")
		return "EC2NodeClass", "spec.subnetSelectorTerms"
	},
	"class loses the AMI": func(s *scene) (string, string) {
		s.selectAMIs(lo.Without([]string{"amd64", "arm64"}, s.node.Requirements.Get(archKey).Any())...)
		return "EC2NodeClass", "spec.amiSelectorTerms"
	},
	"EC2 withholds the node": func(s *scene) (string, string) {
		obstacle := pick(s.Rand, podcause.Obstacle{Kind: podcause.ObstacleNoPrice}, podcause.Obstacle{Kind: podcause.ObstacleZonalShift},
			podcause.Obstacle{Kind: podcause.ObstacleRefused, Code: pick(s.Rand, "InsufficientInstanceCapacity", "VcpuLimitExceeded", "InsufficientFreeAddressesInSubnet")})
		s.obstacle = func(name, zone, _ string) *podcause.Obstacle {
			return lo.Ternary(zone == s.subnet.Zone || name == s.node.Name, &obstacle, nil)
		}
		return "EC2 " + lo.CoalesceOrEmpty(obstacle.Code, string(obstacle.Kind)), ""
	},
}

// follow does what a fix says, as its reader would. It returns each world that could come of that.
func (s *scene) follow(fix diagnose.Fix) []*world {
	after := s.patched(fix)
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(fix.Text, prefix) })
	}
	switch {
	case len(fix.Patches)+len(fix.Creates)+len(fix.Settings) > 0:
	case starts("Give EC2NodeClass main a subnet"):
		for id, subnet := range subnets {
			if strings.Contains(fix.Text, subnet.Zone) || strings.Contains(fix.Text, subnet.ZoneID) || strings.Contains(fix.Text, "another zone") {
				after.class.Spec.SubnetSelectorTerms = append(after.class.Spec.SubnetSelectorTerms, awsv1.SubnetSelectorTerm{ID: id})
			}
		}
	case starts("Add an AMI"):
		after.selectAMIs(append(lo.Filter([]string{"amd64", "arm64"}, func(a string, _ int) bool { return strings.Contains(fix.Text, a) }), s.class.Status.AMIs[0].ID[4:])...)
	case starts("Raise the volumeSize"):
		after.class.Spec.BlockDeviceMappings = []*awsv1.BlockDeviceMapping{{RootVolume: true, EBS: &awsv1.BlockDevice{VolumeSize: new(quantities("x", "1Ti")["x"])}}}
	case starts("Only if"):
		after.giveUp(fix.Text)
	case starts("Raise the On-Demand", "Add a subnet in that zone", "End the zonal shift", "Wait for capacity", "Check that Karpenter can fetch prices"):
		after.obstacle = nil
	case starts("Restore volume"):
		return lo.Map([]string{zoneA, zoneB, zoneC}, func(zone string, _ int) *world {
			moved := s.patched(fix)
			volume, _ := lo.Find(moved.others, func(o client.Object) bool { return o.GetName() == "pv-"+strings.Fields(fix.Text)[2] })
			volume.(*corev1.PersistentVolume).Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values = []string{zone}
			return moved
		})
	}
	return []*world{after}
}

var (
	removedSelector = regexp.MustCompile(`remove (\S+) (?:from|in) the pod's nodeSelector`)
	loweredRequest  = regexp.MustCompile(`less ([\w-]+): lower the requests? .*?(add up )?to (?:at most )?(\w+)\.`)
)

// giveUp follows advice that takes away something that the pod is for, and so has no patch.
func (w *world) giveUp(advice string) {
	spec := &w.pod.Spec
	if found := removedSelector.FindStringSubmatch(advice); found != nil {
		delete(spec.NodeSelector, found[1])
		return
	}
	switch lowered := loweredRequest.FindStringSubmatch(advice); {
	case lowered != nil:
		name := corev1.ResourceName(lowered[1])
		if lowered[2] != "" {
			lo.ForEach(spec.Containers, func(c corev1.Container, _ int) { delete(c.Resources.Requests, name) })
		}
		spec.Containers[0].Resources.Requests[name] = quantities(lowered[1], lowered[3])[name]
	case strings.HasPrefix(advice, "Only if the pod can do without"):
		delete(spec.Containers[0].Resources.Requests, gpu)
	case strings.HasPrefix(advice, "Only if its images run on another architecture"):
		if delete(spec.NodeSelector, archKey); strings.Contains(advice, "node affinity") {
			spec.Affinity.NodeAffinity = nil
		}
	case strings.HasPrefix(advice, "Only if those pods may share"):
		if spec.Affinity != nil {
			spec.Affinity.PodAntiAffinity = nil
		}
		for _, pod := range lo.FilterMap(w.others, func(o client.Object, _ int) (*corev1.Pod, bool) { pod, ok := o.(*corev1.Pod); return pod, ok }) {
			pod.Spec.Affinity = nil
		}
	}
}

// judge returns what is wrong with the explanation of a stuck scene, or "".
func (s *scene) judge(t *testing.T, e podcause.Explanation, object, field string) string {
	named := slices.ContainsFunc(e.Conflict, func(c podcause.Constraint) bool {
		return strings.HasPrefix(c.Kind+" "+c.Name+" ", object+" ") && strings.HasPrefix(c.Field, field)
	})
	switch {
	case !named:
		return "does not name " + object + " " + field
	case len(e.Fixes) == 0 || len(e.Remaining) > 0:
		return "has no complete fix"
	case strings.Contains(e.Message(), "..."):
		return "does not fit in an event"
	}
	for _, fix := range e.Fixes {
		if !slices.ContainsFunc(s.follow(fix), func(w *world) bool { return w.everSchedulable(t) }) {
			return "has a fix that does not work: " + fix.Text
		}
	}
	return ""
}

func TestAPlantedFaultIsNamedAndEveryFixWorks(t *testing.T) {
	names := lo.Keys(faults)
	slices.Sort(names)
	planted, right, innocent, byFault := 0, 0, 0, map[string]int{}
	for seed := *firstSeed; planted < *plantedCases; seed++ {
		s := newScene(t, seed)
		if !s.schedulable(t) {
			continue // the random parts conflict among themselves
		}
		before := s.explain(t)
		name := pick(s.Rand, names...)
		ctx, _, _ := s.cluster(t)
		lo.Must(s.GetInstanceTypes(ctx, nil))
		object, field := faults[name](s)
		e := s.explain(t)
		harmless := lo.Ternary(e.Stuck(), s.schedulable, s.everSchedulable)(t)
		if innocent += 1 + lo.Ternary(harmless, 1, 0); before.Stuck() || (harmless && e.Stuck()) {
			t.Errorf("seed %d (%s): a schedulable pod is blamed: %s / %s", seed, name, before.Message(), e.Message())
		}
		if harmless {
			continue
		}
		planted++
		byFault[name]++
		if wrong := s.judge(t, e, object, field); wrong != "" {
			t.Errorf("seed %d (%s): the explanation %s\n%s", seed, name, wrong, e.Message())
		} else {
			right++
		}
	}
	t.Logf("%d of %d planted faults were named and fixed; %d schedulable pods were checked; by fault: %v", right, planted, innocent, byFault)
	if *plantedCases >= 500 && len(byFault) < len(faults) {
		t.Errorf("only %d of %d kinds of fault took effect", len(byFault), len(faults))
	}
}
