package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	// Format is the version of the keys and values that this release keeps in a
	// store. Adding a field that older releases may ignore does not change it.
	Format = 1

	formatKey = "meta/format"
)

// ErrFormat means that the store was written by a release that this one cannot work with.
var ErrFormat = errors.New("the store is from a newer release")

// CheckFormat marks an empty store with [Format], and returns [ErrFormat] for a
// store with another mark. A replica calls it before it reads anything else.
func CheckFormat(ctx context.Context, s Store) error {
	for {
		mark, err := s.Get(ctx, formatKey)
		if err != nil {
			return err
		}
		if mark.Version != Absent {
			if found := strings.TrimSpace(string(mark.Value)); found != strconv.Itoa(Format) {
				return fmt.Errorf("%w: %s has format %.20q and this release reads %d; upgrade this replica", ErrFormat, s, found, Format)
			}
			return nil
		}
		if _, err := s.Put(ctx, formatKey, []byte(strconv.Itoa(Format)), Absent); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}
