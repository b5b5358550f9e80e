package state

import (
	"encoding/binary"
	"fmt"
	"io"

	"go.etcd.io/bbolt"
)

// The layout of a bbolt page: a header, and in a branch page an element for each child.
type (
	pageHeader struct {
		ID           uint64
		Flags, Count uint16
		Overflow     uint32
	}
	branchElement struct {
		Position, KeySize uint32
		Child             uint64
	}
)

const branchPage, leafPage = 1, 2

// pages reads a database file without bbolt.
type pages struct {
	file io.ReaderAt
	size int64
}

// checkTree fails unless the pages of a bucket form a tree. If damage has made a page its own
// descendant, bbolt descends until memory runs out, and so does its own check.
func (p pages) checkTree(b *bbolt.Bucket) error {
	seen := map[uint64]bool{}
	for todo := []uint64{uint64(b.Root())}; len(todo) > 0; todo = todo[1:] {
		var header pageHeader
		id := todo[0]
		page := io.NewSectionReader(p.file, int64(id)*p.size, 1<<30)
		err := binary.Read(page, binary.NativeEndian, &header)
		if err == nil && header.Flags == leafPage {
			continue
		}
		children := make([]branchElement, header.Count)
		if err != nil || header.Flags != branchPage || seen[id] || len(children) == 0 || binary.Read(page, binary.NativeEndian, children) != nil {
			return fmt.Errorf("%w: at page %d", errDamaged, id)
		}
		seen[id] = true
		for _, element := range children {
			todo = append(todo, element.Child)
		}
	}
	return nil
}
