package dynamo

import (
	"bytes"
	"compress/flate"
	"hash/crc32"
	"io"
	"strconv"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	versionAttribute = "v"
	dataAttribute    = "d"
	// deflatedAttribute takes the place of dataAttribute for data that is long enough to cost another write unit.
	deflatedAttribute = "z"
	deflateFrom       = 600
	// These spread the indexes over partitions, each of which takes 1,000 writes a second. Raising one is safe.
	// Lowering one would hide the items in the shards that are no longer read.
	dueShards  = 16
	listShards = 4
)

type attributes = map[string]types.AttributeValue

func text(s string) types.AttributeValue { return &types.AttributeValueMemberS{Value: s} }

func number(n int64) types.AttributeValue {
	return &types.AttributeValueMemberN{Value: strconv.FormatInt(n, 10)}
}

func textOf(value types.AttributeValue) string {
	if s, ok := value.(*types.AttributeValueMemberS); ok {
		return s.Value
	}
	return ""
}

func encodeKey(key store.Key) attributes {
	return attributes{stackspec.PartitionKey: text(key.Partition), stackspec.SortKey: text(key.Sort)}
}

func decodeKey(item attributes) store.Key {
	return store.Key{Partition: textOf(item[stackspec.PartitionKey]), Sort: textOf(item[stackspec.SortKey])}
}

func shardOf(key store.Key, shards uint32) int {
	return int(crc32.ChecksumIEEE([]byte(key.Partition)) % shards)
}

// listKey prefixes a list's name with its shard. No list's name starts with a digit, so the keys cannot clash.
func listKey(list string, shard int) types.AttributeValue {
	if shard > 0 {
		list = strconv.Itoa(shard) + list
	}
	return text(list)
}

func encodeItem(item store.Item) attributes {
	encoded := encodeKey(item.Key)
	if item.Version != 0 {
		encoded[versionAttribute] = number(item.Version)
	}
	if len(item.Data) >= deflateFrom {
		encoded[deflatedAttribute] = &types.AttributeValueMemberB{Value: deflate(item.Data)}
	} else if len(item.Data) > 0 {
		encoded[dataAttribute] = &types.AttributeValueMemberB{Value: item.Data}
	}
	if !item.Due.IsZero() {
		encoded[stackspec.DueShard] = text(strconv.Itoa(shardOf(item.Key, dueShards)))
		encoded[stackspec.DueAt] = number(item.Due.Unix())
	}
	if item.Listing.List != "" {
		encoded[stackspec.ListKey] = listKey(item.Listing.List, shardOf(item.Key, listShards))
		encoded[stackspec.ListOrder] = text(item.Listing.Order)
	}
	if !item.Expires.IsZero() {
		encoded[stackspec.ExpiresAt] = number(item.Expires.Unix())
	}
	return encoded
}

var deflaters = sync.Pool{New: func() any {
	writer, _ := flate.NewWriter(nil, flate.DefaultCompression)
	return writer
}}

func deflate(data []byte) []byte {
	var out bytes.Buffer
	writer := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(writer)
	writer.Reset(&out)
	_, _ = writer.Write(data)
	_ = writer.Close()
	return out.Bytes()
}

func decodeRecord(item attributes) (_ store.Record, err error) {
	record := store.Record{Key: decodeKey(item)}
	if version, ok := item[versionAttribute].(*types.AttributeValueMemberN); ok {
		record.Version, _ = strconv.ParseInt(version.Value, 10, 64)
	}
	if data, ok := item[dataAttribute].(*types.AttributeValueMemberB); ok {
		record.Data = data.Value
	}
	if data, ok := item[deflatedAttribute].(*types.AttributeValueMemberB); ok {
		record.Data, err = io.ReadAll(flate.NewReader(bytes.NewReader(data.Value)))
	}
	return record, err
}
