package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"maps"
	"path"
	"slices"
)

// file is a member of a layer or an archive.
type file struct {
	name       string
	content    []byte
	executable bool
}

// tarGzip returns the same bytes for the same files, in whatever order they come. Everything belongs to root, and no
// one else may write to it.
func (r *release) tarGzip(files []file) ([]byte, error) {
	members := map[string]file{}
	for _, f := range files {
		members[f.name] = f
		for dir := path.Dir(f.name); dir != "."; dir = path.Dir(dir) {
			members[dir+"/"] = file{executable: true}
		}
	}
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	for _, name := range slices.Sorted(maps.Keys(members)) {
		member := members[name]
		// The writer takes a name that ends in a slash for a directory.
		header := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(member.content)), ModTime: r.time()}
		if member.executable {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(member.content); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressed.Close())
	return out.Bytes(), err
}
