package fleet

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

// Content is compressed and cut into chunks, each under the key chunks/EPOCH-HASH, or
// chunks/EPOCH-secret-HASH. It is written before the record that refers to it.
//
// The epoch keeps the collection of garbage from racing with a writer. A collector first
// raises the record's epoch, by compare-and-swap, and then deletes only unused chunks of
// earlier epochs. A writer that had uploaded those fails its own compare-and-swap, and
// uploads them again under new keys.
const chunkDir = "chunks"

// minSpent keeps a small config from getting a new base every few edits.
const minSpent = 1 << 20

var errMissing = errors.New("a chunk is missing or damaged")

// A content says where a revision is: whole in Base, plus the difference in Diff if there
// is one. So an edit costs its own size. It is a stored format.
type content struct {
	Base []string `json:"base"`
	Diff []string `json:"diff,omitempty"`
}

// A shelf keeps content in a store. It is not safe for concurrent use.
type shelf struct {
	store.Store
	// The whole config that was last written or read.
	base     *revision.Config
	baseKeys []string
	baseSize int
	spent    int // the bytes of all differences from it that were written
}

// put writes config as a difference from the base, if one of the contents in use still has that
// base. Each difference repeats the ones before it, so once they add up to the size of the base, a
// new base is cheaper.
func (s *shelf) put(ctx context.Context, config *revision.Config, epoch uint64, inUse map[string]content) (c content, err error) {
	for _, other := range inUse {
		if s.base == nil || !slices.Equal(other.Base, s.baseKeys) {
			continue
		}
		if difference := config.Encode(s.base); len(difference) <= s.baseSize/2 && s.spent < max(s.baseSize, minSpent) {
			c.Base, s.spent = s.baseKeys, s.spent+len(difference)
			c.Diff, err = s.putBytes(ctx, difference, epoch, config.EncodesSecrets(s.base))
			return c, err
		}
		break
	}
	whole := config.Encode(nil)
	if c.Base, err = s.putBytes(ctx, whole, epoch, config.EncodesSecrets(nil)); err == nil {
		s.base, s.baseKeys, s.baseSize, s.spent = config, c.Base, len(whole), 0
	}
	return c, err
}

// get decodes a base once for the revisions that follow each other on it, so that they share it in memory.
// They also share what they have in common with like, which may be nil.
func (s *shelf) get(ctx context.Context, c content, like *revision.Config) (*revision.Config, error) {
	if s.base == nil || !slices.Equal(c.Base, s.baseKeys) {
		base, size, err := s.decode(ctx, nil, like, c.Base)
		if err != nil {
			return nil, err
		}
		s.base, s.baseKeys, s.baseSize, s.spent = base, c.Base, size, 0
	}
	if c.Diff == nil {
		return s.base, nil
	}
	config, _, err := s.decode(ctx, s.base, like, c.Diff)
	return config, err
}

func (s *shelf) decode(ctx context.Context, base, like *revision.Config, keys []string) (*revision.Config, int, error) {
	data, err := s.getBytes(ctx, keys)
	if err != nil {
		return nil, 0, err
	}
	config, err := revision.DecodeSharing(base, cmp.Or(like, s.base), data)
	if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", errMissing, err)
	}
	return config, len(data), nil
}

func (s *shelf) putBytes(ctx context.Context, data []byte, epoch uint64, secret bool) (keys []string, err error) {
	separator := "-"
	if secret {
		separator = store.SecretMark
	}
	for chunk := range slices.Chunk(compress(data), store.MaxValue) {
		key := fmt.Sprintf("%d%s%s", epoch, separator, hashOf(chunk))
		// A conflict means that the same bytes are there already.
		if _, err := s.Put(ctx, chunkDir+"/"+key, chunk, store.Absent); err != nil && !errors.Is(err, store.ErrConflict) {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func (s *shelf) getBytes(ctx context.Context, keys []string) ([]byte, error) {
	var compressed []byte
	for _, key := range keys {
		chunk, err := s.Get(ctx, chunkDir+"/"+key)
		if err != nil {
			return nil, err
		}
		if !strings.HasSuffix(key, "-"+hashOf(chunk.Value)) {
			return nil, fmt.Errorf("%w: %s", errMissing, chunk.Key)
		}
		compressed = append(compressed, chunk.Value...)
	}
	data, err := decompress(compressed)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errMissing, err)
	}
	return data, nil
}

// unused returns those of chunks that are of an earlier epoch, and neither in contents nor among more.
func unused(chunks []store.Entry, epoch uint64, contents map[string]content, more []string) []store.Entry {
	used := map[string]bool{}
	for _, c := range contents {
		more = slices.Concat(more, c.Base, c.Diff)
	}
	for _, key := range more {
		used[chunkDir+"/"+key] = true
	}
	return slices.DeleteFunc(slices.Clone(chunks), func(chunk store.Entry) bool {
		text, _, _ := strings.Cut(strings.TrimPrefix(chunk.Key, chunkDir+"/"), "-")
		written, err := strconv.ParseUint(text, 10, 64)
		return used[chunk.Key] || err != nil || written >= epoch
	})
}

func deleteAll(ctx context.Context, s store.Store, entries []store.Entry) error {
	for _, e := range entries {
		if err := s.Delete(ctx, e.Key, e.Version); err != nil && !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	return nil
}

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:16])
}

// A compressor takes a megabyte to make.
var compressors = sync.Pool{New: func() any {
	writer, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // it fails only for an unknown level
	return writer
}}

func compress(data []byte) []byte {
	var compressed bytes.Buffer
	writer, _ := compressors.Get().(*gzip.Writer)
	defer compressors.Put(writer)
	writer.Reset(&compressed)
	_, _ = writer.Write(data) // a buffer takes everything
	_ = writer.Close()
	return compressed.Bytes()
}

func decompress(data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}
