package main

import (
	"context"
	"fmt"
)

// scene shows one feature, and fails unless what it shows is true. Each builds on the cluster that the last one left.
type scene struct {
	title string
	play  func(context.Context, *stage) error
}

var scenes = []scene{
	{"Every node is born with its AZ ID", bornWithZoneID},
	{"AZ IDs schedule as zone names do", spreadAcrossSpellings},
	{"A label is edited in place, and no node is replaced", editedInPlace},
	{"A change is previewed before it replaces the fleet", changeIsPreviewed},
	{"A stuck pod is told why", stuckPodIsToldWhy},
	{"A node is told why it stays, and why it went", nodeIsToldWhy},
	{"A spot node is priced, with no AWS credentials", spotNodeIsPriced},
	{"A change is played to its end, with its bill", changeIsRehearsed},
	{"The same pods get a cheaper fleet", fleetIsPacked},
}

func demo(ctx context.Context, s *stage) error {
	for i, scene := range scenes {
		fmt.Printf("\n== %d. %s\n\n", i+1, scene.title)
		if err := scene.play(ctx, s); err != nil {
			return err
		}
	}
	fmt.Println()
	s.say("Done. Kubernetes was real; AWS and the nodes were simulated.")
	return nil
}
