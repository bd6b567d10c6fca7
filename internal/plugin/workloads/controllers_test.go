package workloads_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/plugin/workloads"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

func TestADeploymentRollsAndScales(t *testing.T) {
	type counts struct {
		dropped, old, made, surge, unavailable int
		restarts                               bool
	}
	paused := with(deployment, `{spec: {paused: true}, status: {replicas: 4}}`)
	for name, c := range map[string]struct {
		live, after client.Object
		want        counts
	}{
		"unchanged":         {deployment, with(deployment, `{spec: {minReadySeconds: 5}}`), counts{}},
		"up":                {deployment, with(deployment, `{spec: {replicas: 7}}`), counts{made: 3}},
		"down":              {deployment, with(deployment, `{spec: {replicas: 1}}`), counts{dropped: 3}},
		"deleted":           {deployment, nil, counts{dropped: 4}},
		"an image":          {deployment, with(deployment, newImage), counts{0, 4, 4, 1, 1, true}},
		"an image and down": {deployment, with(deployment, newImage, `{spec: {replicas: 1}}`), counts{3, 1, 1, 1, 0, true}},
		"shares that round to none": {deployment, with(deployment, newImage, `{spec: {strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}}}}`),
			counts{0, 4, 4, 0, 1, true}},
		"Recreate":            {deployment, with(deployment, newImage, `{spec: {strategy: {type: Recreate}}}`), counts{0, 4, 4, 0, 4, true}},
		"paused":              {deployment, with(paused, newImage, `{spec: {replicas: 5}}`), counts{made: 1}},
		"resumed":             {paused, deployment, counts{0, 4, 4, 1, 1, true}},
		"its kind not listed": {nil, with(deployment, `{spec: {replicas: null}}`), counts{0, 4, 4, 1, 1, true}},
	} {
		e := play(among(replicas(4)), c.live, c.after)
		NewWithT(t).Expect(counts{len(e.Dropped), len(e.Old), len(e.New), e.Surge, e.Unavailable, e.Restarts}).To(Equal(c.want), name)
	}
}

func TestNewPodsAreOfTheRightRevision(t *testing.T) {
	g := NewWithT(t)
	more, rolled := play(among(replicas(4)), deployment, with(deployment, `{spec: {replicas: 6}}`)).New, play(among(replicas(4)), deployment, with(deployment, newImage)).New
	g.Expect(more[0].Labels).To(HaveKeyWithValue("pod-template-hash", "abc"))
	g.Expect(rolled[0].Labels).To(HaveKeyWithValue("pod-template-hash", Not(BeElementOf("", "abc"))))
	all := append(more, rolled...)
	g.Expect(lo.UniqBy(all, (*corev1.Pod).GetUID)).To(HaveLen(6))
	g.Expect(lo.Map(all, func(pod *corev1.Pod, _ int) podspec.Ref { return podspec.Workload(pod) })).To(HaveEach(podspec.Ref{Kind: "Deployment", Namespace: "shop", Name: "web"}))
}

func TestPodsAreDroppedInTheReplicaSetControllersOrder(t *testing.T) {
	pods := replicas(8)
	pods[0].Spec.NodeName = ""
	pods[1].Status.Conditions = nil
	pods[2].Annotations = map[string]string{corev1.PodDeletionCost: "-5"}
	pods[3].Spec.NodeName = "node-4"
	pods[7].Annotations = map[string]string{corev1.PodDeletionCost: "5"}
	e := play(among(pods), with(deployment, `{spec: {replicas: 8}}`), with(deployment, `{spec: {replicas: 1}}`))
	NewWithT(t).Expect(names(e.Dropped)).To(Equal([]string{"web-abc-0", "web-abc-1", "web-abc-2", "web-abc-4", "web-abc-3", "web-abc-6", "web-abc-5"}))
}

func TestAStatefulSetGoesByOrdinal(t *testing.T) {
	staged := with(statefulSet, `{spec: {updateStrategy: {rollingUpdate: {partition: 2}}}, status: {updateRevision: next}}`)
	for name, c := range map[string]struct {
		live, after        client.Object
		dropped, old, made []string
	}{
		"unchanged":       {staged, staged, nil, nil, nil},
		"down":            {statefulSet, with(statefulSet, `{spec: {replicas: 1}}`), []string{"web-2", "web-1"}, nil, nil},
		"an image and up": {statefulSet, with(statefulSet, newImage, `{spec: {replicas: 4}}`), nil, []string{"web-2", "web-1", "web-0"}, []string{"web-3", "web-2", "web-1", "web-0"}},
		"a partition":     {statefulSet, with(staged, newImage), nil, []string{"web-2"}, []string{"web-2"}},
		"a lower one":     {staged, with(staged, `{spec: {updateStrategy: {rollingUpdate: {partition: 1}}}}`), nil, []string{"web-1"}, []string{"web-1"}},
		"OnDelete":        {statefulSet, with(statefulSet, newImage, `{spec: {updateStrategy: {type: OnDelete}}}`), nil, nil, nil},
	} {
		e, g := play(among(running("StatefulSet", "web", 3)), c.live, c.after), NewWithT(t)
		g.Expect([][]string{names(e.Dropped), names(e.Old), names(e.New)}).To(HaveExactElements(HaveExactElements(c.dropped), HaveExactElements(c.old), HaveExactElements(c.made)), name)
		g.Expect(e).To(And(HaveField("Ordered", true), HaveField("Surge", 0), HaveField("Unavailable", 1), HaveField("Restarts", len(c.old) > 0)), name)
	}
	NewWithT(t).Expect(play(among(nil), nil, with(statefulSet, `{spec: {podManagementPolicy: Parallel}}`)).Ordered).To(BeFalse())
}

func storage() workloads.Cluster {
	var c workloads.Cluster
	c.StorageClasses.Live = byKey(&storagev1.StorageClass{}, `{metadata: {name: eager}, volumeBindingMode: Immediate}`,
		`{metadata: {name: gp3, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}, volumeBindingMode: WaitForFirstConsumer}`)
	c.Claims.Live = byKey(&corev1.PersistentVolumeClaim{}, `{metadata: {namespace: shop, name: data-web-1}}`)
	return c
}

func TestClaimsAreMadeOrReused(t *testing.T) {
	g := NewWithT(t)
	e := play(storage(), nil, with(statefulSet, `{spec: {volumeClaimTemplates: [{metadata: {name: data}}]}}`))
	g.Expect(names(e.Claims)).To(Equal([]string{"data-web-0", "data-web-2"}))
	g.Expect(e.Claims[0].Spec.StorageClassName).To(HaveValue(Equal("gp3")))
	g.Expect(e.New[1].Spec.Volumes).To(ConsistOf(HaveField("PersistentVolumeClaim.ClaimName", "data-web-1")))

	cluster := storage()
	cluster.Claims.Applied = byKey(&corev1.PersistentVolumeClaim{}, `{metadata: {namespace: shop, name: files}}`)
	e = play(cluster, nil, with(deployment, `{spec: {replicas: 2}}`,
		podSpec(`{volumes: [{name: a, persistentVolumeClaim: {claimName: files}}, {name: b, ephemeral: {volumeClaimTemplate: {spec: {}}}}]}`)))
	g.Expect(names(e.Claims)).To(ConsistOf("files", e.New[0].Name+"-b", e.New[1].Name+"-b"))
}

func TestAVolumeWhoseZoneCannotBeForeseenStrandsNobody(t *testing.T) {
	cluster := storage()
	cluster.StorageClasses.Applied = byKey(&storagev1.StorageClass{}, `{metadata: {name: fresh}}`)
	cluster.Volumes.Live = byKey(&corev1.PersistentVolume{}, `{metadata: {name: disk}, spec: {storageClassName: manual}, status: {phase: Available}}`)
	for class, counted := range map[string]bool{"eager": false, "fresh": false, "manual": false, "misspelt": true} {
		e := play(cluster, nil, with(statefulSet, `{spec: {volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: `+class+`}}]}}`))
		NewWithT(t).Expect([]bool{len(e.New[0].Spec.Volumes) == 1, len(e.Notes) == 0}).To(HaveEach(counted), class)
	}
}

func TestJobsRunAsManyPodsAsTheyMay(t *testing.T) {
	wide := with(job, `{spec: {parallelism: 5, completions: 3}}`)
	for name, c := range map[string]struct {
		live, after client.Object
		made        int
	}{
		"the default":          {nil, job, 1},
		"fewer completions":    {nil, wide, 3},
		"suspended":            {nil, with(wide, `{spec: {suspend: true}}`), 0},
		"resumed, partly done": {with(wide, `{spec: {suspend: true}, status: {succeeded: 1}}`), wide, 2},
		"finished":             {with(job, `{status: {conditions: [{type: Complete, status: "True"}]}}`), wide, 0},
		"a new CronJob":        {nil, cronJob, 2},
		"another schedule":     {cronJob, with(cronJob, `{spec: {schedule: "@daily"}}`), 0},
		"another template":     {cronJob, with(cronJob, `{spec: {jobTemplate: `+newImage+`}}`), 2},
		"a suspended CronJob":  {nil, with(cronJob, `{spec: {suspend: true}}`), 0},
	} {
		NewWithT(t).Expect(play(among(nil), c.live, c.after)).To(And(HaveField("New", HaveLen(c.made)), HaveField("Passing", c.made > 0)), name)
	}
	pods := append(running("Job", "web-29876543", 1), running("Job", "web-2", 1)...)
	NewWithT(t).Expect(names(play(among(pods), cronJob, nil).Dropped)).To(ConsistOf("web-29876543-0"))
}

func TestADaemonSetHasOnePodForAllNodes(t *testing.T) {
	g, pods := NewWithT(t), running("DaemonSet", "web", 2)
	g.Expect(play(among(pods), daemonSet, with(daemonSet, `{spec: {minReadySeconds: 1}}`)).DaemonPod).To(BeNil())
	pods[1] = with(pods[1], `{spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{}]}}}}}`)
	e := play(among(pods), daemonSet, with(daemonSet, newImage))
	g.Expect(e.Restarts).To(BeTrue())
	g.Expect(e.DaemonPod.Spec).To(And(HaveField("NodeName", ""), HaveField("Affinity", BeNil()), HaveField("Tolerations", ContainElement(HaveField("Key", corev1.TaintNodeUnschedulable)))))
}

func TestTooManyPodsAreRefusedBeforeAnyIsMade(t *testing.T) {
	g := NewWithT(t)
	for _, huge := range []client.Object{workloads.Scaled(deployment, 1e30), workloads.Scaled(statefulSet, 1e30), with(job, `{spec: {parallelism: 150001}}`)} {
		e, err := workloads.NewControllers(among(nil)).Play(nil, huge)
		g.Expect(err).To(MatchError(workloads.ErrTooManyPods))
		g.Expect(e.New).To(BeEmpty())
	}
	controllers := workloads.NewControllers(among(nil))
	lo.Must(controllers.Play(nil, deployment))
	g.Expect(controllers.Play(nil, with(job, `{spec: {parallelism: 149997}}`))).Error().To(HaveOccurred())
}

func TestANewStartReplacesPods(t *testing.T) {
	g, e := NewWithT(t), play(among(running("StatefulSet", "web", 3)), statefulSet, with(statefulSet, `{spec: {replicas: 2, ordinals: {start: 2}}}`))
	g.Expect([][]string{names(e.Dropped), names(e.Old), names(e.New)}).To(Equal([][]string{{"web-1"}, {"web-0"}, {"web-3"}}))
	g.Expect(e).To(And(HaveField("Restarts", true), HaveField("Surge", 1), HaveField("Unavailable", 0)))
}

func TestWhatNewPodsWaitForIsNoted(t *testing.T) {
	g, pods := NewWithT(t), replicas(4)
	gated, other := with(deployment, podSpec(`{schedulingGates: [{name: quota}]}`)), with(deployment, podSpec(`{schedulerName: volcano}`))
	g.Expect(play(among(pods), deployment, gated).Notes).To(ConsistOf(ContainSubstring("quota")))
	g.Expect(play(among(pods), gated, with(gated, newImage)).Notes).To(BeEmpty())
	g.Expect(play(among(pods), deployment, other).Notes).To(ConsistOf(ContainSubstring("volcano")))
	pods[0].Spec.SchedulerName = "volcano"
	g.Expect(play(among(pods), deployment, other).Notes).To(BeEmpty())

	members := running("StatefulSet", "web", 3)
	members[1].Status.Conditions = nil
	g.Expect(play(among(members), statefulSet, with(statefulSet, newImage)).Notes).To(ConsistOf(ContainSubstring("web-1 is not Ready")))
	g.Expect(play(among(members), statefulSet, with(statefulSet, newImage, `{spec: {podManagementPolicy: Parallel}}`)).Notes).To(BeEmpty())
}
