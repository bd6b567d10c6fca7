package cli

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/plugin/cost"
	"github.com/plumbline/plumbline/internal/text"
)

// This file has what the text and the Markdown of `cost` both say. Sums are in whole dollars a month.

// A costTable is the bill by one kind of name.
type costTable struct {
	heading []string
	rows    []costRow
}

type costRow struct {
	// name is a user's, unless the row stands for several.
	name    string
	several bool
	split   cost.Split
	cells   []string
}

func costTables(r cost.Report) []costTable {
	if r.Hourly == 0 {
		return nil
	}
	pools := newCostTable("NodePool", r.Split, lo.Map(r.NodePools, func(pool cost.Pool, _ int) cost.Part { return pool.Part }))
	pools.heading = append(pools.heading, "Floor", "Nodes")
	for i := range pools.rows {
		pool, floor := r.NodePools[i], "-"
		nodes := strconv.Itoa(pool.Nodes)
		switch {
		case pools.rows[i].several:
			nodes = strconv.Itoa(lo.SumBy(r.NodePools[i:], func(pool cost.Pool) int { return pool.Nodes }))
		case pool.UnpricedNodes > 0:
			nodes += fmt.Sprintf(" (%d with no price)", pool.UnpricedNodes)
		}
		if pool.Floor != nil && !pools.rows[i].several {
			floor = wholeDollars(int64(pool.Floor.Dollars() * prices.HoursInMonth))
		}
		pools.rows[i].cells = append(pools.rows[i].cells, floor, nodes)
	}
	return []costTable{pools, newCostTable("Namespace", r.Split, r.Namespaces), newCostTable("Capacity type", r.Split, r.CapacityTypes), newCostTable("AZ ID", r.Split, r.ZoneIDs)}
}

// newCostTable rounds so that the rows add up to the whole, and each row's parts to the row.
func newCostTable(title string, whole cost.Split, parts []cost.Part) costTable {
	rows := lo.Map(parts, func(part cost.Part, _ int) costRow { return costRow{name: part.Name, split: part.Split} })
	if len(rows) > mostRows+1 {
		rest := costRow{name: fmt.Sprintf("%d more", len(rows)-mostRows), several: true}
		for _, r := range rows[mostRows:] {
			rest.split.Add(r.split)
		}
		rows = append(rows[:mostRows], rest)
	}
	totals := cost.Apportion(dollarsAMonth(whole.Hourly), lo.Map(rows, func(r costRow, _ int) float64 { return r.split.Hourly.Dollars() }))
	for i := range rows {
		rows[i].cells = lo.Map(append([]int64{totals[i]}, shareOut(totals[i], rows[i].split)...), func(dollars int64, _ int) string { return wholeDollars(dollars) })
	}
	return costTable{heading: []string{title, "A month", "Requested", "DaemonSets", "Idle"}, rows: rows}
}

// shareOut divides a number into what is requested, what DaemonSets take and what is idle.
func shareOut(total int64, s cost.Split) []int64 {
	return cost.Apportion(total, []float64{s.Requested.Dollars(), s.DaemonSets.Dollars(), s.Idle.Dollars()})
}

func dollarsAMonth(m cost.Money) int64 { return int64(math.Round(m.Dollars() * prices.HoursInMonth)) }

func wholeDollars(dollars int64) string { return monthly(float64(dollars) / prices.HoursInMonth) }

// costSummary is the bill and the floor.
func costSummary(r cost.Report) []planRow {
	switch {
	case r.Nodes == 0:
		return []planRow{row("Bill").say("Nothing: Karpenter has no nodes.")}
	case r.UnpricedNodes == r.Nodes:
		return []planRow{row("Bill").say("Not known: no node has a known price.")}
	}
	bill := row("Bill").say("%s a month ($%.2f an hour) for %s", monthly(r.Hourly.Dollars()), r.Hourly.Dollars(), text.Count(r.Nodes-r.UnpricedNodes, "node"))
	if r.UnpricedNodes > 0 {
		bill = bill.say(", and %d more with no price", r.UnpricedNodes)
	}
	percent := shareOut(100, r.Split)
	bill = bill.say(". Pods request %d%%, DaemonSets %d%%, and %d%% stands idle.", percent[0], percent[1], percent[2])

	floor, least := row("Floor"), lo.FromPtr(r.Floor).Dollars()
	switch {
	case least > 0:
		floor = floor.say("%s a month: these pods cannot run for less in these pools. The bill is %.2f times that.", wholeDollars(int64(least*prices.HoursInMonth)), r.Hourly.Dollars()/least)
	case r.FloorDoubt != "":
		floor = floor.say("Not known.")
	default:
		floor = floor.say("$0: no pod is sure to need a node that is on the bill.")
	}
	if r.FloorDoubt != "" {
		floor = floor.say(" ").quote(r.FloorDoubt)
	}
	return []planRow{bill, floor, row("Prices").say("%s", r.Basis)}
}

// A savingsList is one of the report's lists, cut to what is shown.
type savingsList struct {
	title string
	// risks has each of those shown once.
	risks []string
	shown []cost.Saving
	more  int
}

func savingsLists(r cost.Report) []savingsList {
	var lists []savingsList
	add := func(title string, savings []cost.Saving) {
		if shown := lo.Slice(savings, 0, mostRows); len(shown) > 0 {
			risks := lo.Compact(lo.UniqMap(shown, func(s cost.Saving, _ int) string { return s.Risk }))
			lists = append(lists, savingsList{title, risks, shown, len(savings) - len(shown)})
		}
	}
	add("Savings", r.Savings)
	add("Savings that take more than one patch", r.OtherSavings)
	add("Your choice: savings with a risk", r.Choices)
	return lists
}

func overlapWords(s cost.Saving) string {
	if len(s.Overlaps) == 0 {
		return ""
	}
	return fmt.Sprintf("It overlaps with %s: apply one, and ask again.", text.Series(lo.Map(s.Overlaps, func(id, _ int) string { return strconv.Itoa(id) }), 5, "and"))
}

// searchRows say how far the search got.
func searchRows(r cost.Report) []planRow {
	if !r.Searched {
		return nil
	}
	var rows []planRow
	if len(slices.Concat(r.Savings, r.OtherSavings, r.Choices)) > 0 {
		rows = append(rows, row("Note").say("Each saving was rehearsed alone, and is an estimate: kube-scheduler places the pods, and EC2 picks the types."))
	} else {
		rows = append(rows, row("Savings").say("None was found."))
	}
	if len(r.Unsearched) > 0 {
		rows = append(rows, row("Search").say("It did not finish for NodePool ").list(r.Unsearched).say(". A longer --search-for may find more."))
	}
	return rows
}
