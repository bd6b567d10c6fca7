// Package snapshotfile saves a picture of a cluster, without its secrets, and opens it again. docs/snapshot.md
// describes the format.
package snapshotfile

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/clock"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	formatName = "PlumblineSnapshot"
	// Version is that of the format. A release opens every version up to its own.
	Version = 2

	// The limits are for the JSON. They allow some 200,000 pods. A nested object of two bytes may take a thousand in memory.
	mostBytes   = 512 << 20
	mostObjects = 500_000
	mostNested  = 8_000_000
)

type header struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

// File is a snapshot as it is stored.
type File struct {
	header
	Taken time.Time `json:"taken"`
	// Namespace was the user's at the time, and stands in for the kubeconfig's.
	Namespace string `json:"namespace"`
	// Salt goes into the digests of user data.
	Salt   []byte       `json:"salt"`
	Prices StoredPrices `json:"prices"`
	// Findings are those of `check` that rest on what is left out, by KIND/NAME.
	Findings map[string][]check.Finding `json:"findings"`
	// Unread says why, for each kind that could not be listed.
	Unread  map[string]string            `json:"unread,omitempty"`
	Objects map[string][]json.RawMessage `json:"objects"`
}

// StoredPrices are the controller's, or else why they could not be read.
type StoredPrices struct {
	Source  prices.Source `json:"source,omitempty"`
	Rows    []prices.Row  `json:"rows,omitempty"`
	Failure string        `json:"failure,omitempty"`
}

// StorePrices takes the result of reading them.
func StorePrices(list *prices.List, err error) StoredPrices {
	if err != nil {
		return StoredPrices{Failure: err.Error()}
	}
	return StoredPrices{Source: list.Source, Rows: list.Rows()}
}

// List returns what was stored.
func (p StoredPrices) List() (*prices.List, error) {
	if len(p.Rows) == 0 {
		return nil, errors.New(cmp.Or(p.Failure, "the snapshot has none"))
	}
	return prices.NewList(p.Source, p.Rows), nil
}

// Write replaces the file at path, whole or not at all, with one that only its owner may read.
func (f *File) Write(path string) (err error) {
	encoded, err := json.Marshal(f)
	if err = cmp.Or(err, checkSize(encoded), f.checkCount()); err != nil {
		return err
	}
	if existing, err := os.Lstat(path); err == nil && !existing.Mode().IsRegular() {
		return errors.New("it exists, and is not a regular file")
	}
	temporary, err := os.CreateTemp(filepath.Dir(path), ".snapshot-*")
	if err != nil {
		return err
	}
	packer := gzip.NewWriter(temporary)
	_, err = packer.Write(encoded)
	if err = errors.Join(err, packer.Close(), temporary.Sync(), temporary.Close()); err == nil {
		err = os.Rename(temporary.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temporary.Name()) // The first error says more.
	}
	return err
}

// Read opens a file that Write wrote, even if a browser or a user has since unpacked it.
func Read(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	encoded, err := unpack(bufio.NewReader(file))
	if err = cmp.Or(err, checkSize(encoded)); err != nil {
		return nil, err
	}
	// A newer version may have fields of other types, so its header counts for more than an error in the rest.
	f := &File{}
	err = json.Unmarshal(encoded, f)
	if _, broken := errors.AsType[*json.SyntaxError](err); broken && bytes.Contains(encoded[:min(len(encoded), 100)], []byte(formatName)) {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	switch {
	case f.Format != formatName || f.Version < 1:
		return nil, errors.New("it is not a snapshot: make one with 'kubectl plumbline snapshot FILE'")
	case f.Version > Version:
		return nil, fmt.Errorf("it has version %d of the format, and this plugin reads up to %d: upgrade the plugin", f.Version, Version)
	case err != nil:
		return nil, fmt.Errorf("it is damaged: %w", err)
	case f.Taken.IsZero() || len(f.Salt) == 0:
		return nil, errors.New("it is damaged: it lacks its time or its salt")
	}
	return f, f.checkCount()
}

func unpack(file *bufio.Reader) ([]byte, error) {
	content := text.Decode(file)
	if magic, _ := file.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		var err error
		if content, err = gzip.NewReader(file); err != nil {
			return nil, fmt.Errorf("it is damaged: %w", err)
		}
	}
	// Whatever does not start as JSON is refused before the rest is read.
	start := bufio.NewReader(content)
	if first, _ := start.Peek(64); !bytes.HasPrefix(bytes.TrimSpace(first), []byte("{")) && len(first) == 64 {
		return first, nil
	}
	encoded, err := io.ReadAll(io.LimitReader(start, mostBytes+1))
	if _, unreadable := errors.AsType[*os.PathError](err); err != nil && !unreadable {
		return nil, fmt.Errorf("it is damaged or cut short: %w", err)
	}
	return encoded, err
}

func checkSize(encoded []byte) error {
	switch {
	case len(encoded) > mostBytes:
		return fmt.Errorf("it is too large: the limit is %d MiB of JSON", mostBytes>>20)
	case bytes.Count(encoded, []byte("{"))+bytes.Count(encoded, []byte("null")) > mostNested:
		return fmt.Errorf("it is too large: the limit is %d nested objects", mostNested)
	}
	return nil
}

func (f *File) checkCount() error {
	if f.Count() > mostObjects {
		return fmt.Errorf("it is too large: the limit is %d objects", mostObjects)
	}
	return nil
}

// Count is the number of objects.
func (f *File) Count() int {
	return lo.SumBy(lo.Values(f.Objects), func(items []json.RawMessage) int { return len(items) })
}

// Open returns the objects, as of the moment at which they were read.
func (f *File) Open() (*snapshot.Snapshot, error) {
	view := snapshot.Of()
	view.Clock, view.Redacted = stoppedClock{at: f.Taken}, true
	for _, example := range kinds {
		kind := snapshot.KindOf(example).Kind
		items, stored := f.Objects[kind]
		if why, unread := f.Unread[kind]; unread {
			view.Withhold(example, fmt.Errorf("the snapshot lacks them, as its maker could not list them (%s)", why))
		} else if !stored && f.Version == 1 && slices.Contains(sinceVersion2, example) {
			view.Withhold(example, errors.New("the snapshot lacks them, as an earlier release made it"))
		} else if !stored {
			return nil, fmt.Errorf("it is damaged: it has no list of the kind %s", kind)
		} else if err := view.Restore(example, items); err != nil {
			return nil, fmt.Errorf("it is damaged: %w", err)
		}
	}
	return view, nil
}

type stoppedClock struct {
	clock.RealClock
	at time.Time
}

func (c stoppedClock) Now() time.Time                  { return c.at }
func (c stoppedClock) Since(t time.Time) time.Duration { return c.at.Sub(t) }
