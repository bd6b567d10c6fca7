package fixes

import (
	"bytes"
	"encoding/json"
	"slices"
)

// A patch that is made by comparing two objects removes a map once it has lost its last key. But a snapshot holds only
// some of an object's annotations, and the cluster's would all go.

// sharedMaps are those that others write keys in, and the one that holds them.
var sharedMaps = []string{"metadata", "annotations", "labels"}

// keyByKey returns a patch that removes from those maps only the keys which before has.
func keyByKey(patch []byte, before any) []byte {
	var changes, content map[string]any
	decoder := json.NewDecoder(bytes.NewReader(patch))
	if decoder.UseNumber(); decoder.Decode(&changes) != nil || json.Unmarshal(encode(before), &content) != nil || !spellOut(changes, content) {
		return patch
	}
	return encode(changes)
}

// spellOut tells whether it has changed anything.
func spellOut(changes, before map[string]any) (changed bool) {
	for key, change := range changes {
		old, wasMap := before[key].(map[string]any)
		if change == nil && wasMap && slices.Contains(sharedMaps, key) {
			removals := map[string]any{}
			for name := range old {
				removals[name] = nil
			}
			change, changes[key], changed = removals, removals, true
		}
		if inner, isMap := change.(map[string]any); isMap && spellOut(inner, old) {
			changed = true
		}
	}
	return changed
}
