// Package dynamo is the store on AWS.
package dynamo

import (
	"context"
	"iter"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Store keeps items in one DynamoDB table.
type Store struct {
	client *dynamodb.Client
	table  *string
}

// New uses a table that has the keys and indexes of stackspec.
func New(config aws.Config, table string) *Store {
	return &Store{client: dynamodb.NewFromConfig(config), table: &table}
}

// Get reads one item.
func (s *Store) Get(ctx context.Context, key store.Key) (store.Record, error) {
	out, err := s.client.GetItem(
		ctx,
		&dynamodb.GetItemInput{TableName: s.table, Key: encodeKey(key), ConsistentRead: new(true)},
	)
	if err != nil {
		return store.Record{}, classify(err)
	}
	if out.Item == nil {
		return store.Record{}, store.ErrNotFound
	}
	return decodeRecord(out.Item)
}

// Query reads a range of one partition.
func (s *Store) Query(ctx context.Context, r store.Range) ([]store.Record, error) {
	return collect(s.query(ctx, r.Limit, &dynamodb.QueryInput{
		KeyConditionExpression: new(
			stackspec.PartitionKey + " = :partition AND " + stackspec.SortKey + " BETWEEN :from AND :to",
		),
		ExpressionAttributeValues: attributes{":partition": text(r.Partition), ":from": text(r.From), ":to": text(r.To)},
		ScanIndexForward:          new(!r.Descending),
		ConsistentRead:            new(true),
	}), r.Limit, decodeRecord)
}

// List reads a page of a list.
func (s *Store) List(ctx context.Context, page store.Page) ([]store.Entry, error) {
	var shards [listShards][]store.Entry
	var reads errgroup.Group
	for shard := range shards {
		reads.Go(func() (err error) {
			shards[shard], err = s.listShard(ctx, page, shard)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	entries := slices.Concat(shards[:]...)
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Order, b.Order) })
	if page.Descending {
		slices.Reverse(entries)
	}
	return entries[:min(len(entries), page.Limit)], nil
}

func (s *Store) listShard(ctx context.Context, page store.Page, shard int) ([]store.Entry, error) {
	condition := stackspec.ListKey + " = :list"
	values := attributes{":list": listKey(page.List, shard)}
	if page.After != "" {
		beyond := " > :after"
		if page.Descending {
			beyond = " < :after"
		}
		condition += " AND " + stackspec.ListOrder + beyond
		values[":after"] = text(page.After)
	}
	return collect(s.query(ctx, page.Limit, &dynamodb.QueryInput{
		IndexName:                 new(stackspec.ListIndex),
		KeyConditionExpression:    &condition,
		ExpressionAttributeValues: values,
		ScanIndexForward:          new(!page.Descending),
	}), page.Limit, func(item attributes) (store.Entry, error) {
		return store.Entry{Key: decodeKey(item), Order: textOf(item[stackspec.ListOrder])}, nil
	})
}

// Due yields what is due, shard by shard. The shards are read in random order, so that sweeps which run out of time do
// not always miss the same ones.
func (s *Store) Due(ctx context.Context, by time.Time) iter.Seq2[store.Key, error] {
	const pageSize = 500
	return func(yield func(store.Key, error) bool) {
		for _, shard := range rand.Perm(dueShards) {
			for item, err := range s.query(ctx, pageSize, &dynamodb.QueryInput{
				IndexName:                 new(stackspec.DueIndex),
				KeyConditionExpression:    new(stackspec.DueShard + " = :shard AND " + stackspec.DueAt + " <= :by"),
				ExpressionAttributeValues: attributes{":shard": text(strconv.Itoa(shard)), ":by": number(by.Unix())},
			}) {
				if !yield(decodeKey(item), err) || err != nil {
					return
				}
			}
		}
	}
}

func (s *Store) query(ctx context.Context, pageSize int, input *dynamodb.QueryInput) iter.Seq2[attributes, error] {
	input.TableName = s.table
	input.Limit = new(int32(pageSize))
	return func(yield func(attributes, error) bool) {
		for pages := dynamodb.NewQueryPaginator(s.client, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				yield(nil, classify(err))
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}

func collect[T any](items iter.Seq2[attributes, error], limit int, decode func(attributes) (T, error)) ([]T, error) {
	var all []T
	for item, err := range items {
		var value T
		if err == nil {
			value, err = decode(item)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, value)
		if len(all) == limit {
			break
		}
	}
	return all, nil
}

// Commit applies the writes in one transaction, or as a plain put, at half the price, if there is only one.
func (s *Store) Commit(ctx context.Context, writes ...store.Write) error {
	if err := store.CheckWrites(writes); err != nil {
		return err
	}
	actions := make([]types.TransactWriteItem, len(writes))
	for i, write := range writes {
		actions[i] = s.action(write)
	}
	var err error
	if put := actions[0].Put; len(actions) == 1 && put != nil {
		_, err = s.client.PutItem(ctx, &dynamodb.PutItemInput{
			TableName: s.table, Item: put.Item,
			ConditionExpression: put.ConditionExpression, ExpressionAttributeValues: put.ExpressionAttributeValues,
		})
	} else {
		_, err = s.client.TransactWriteItems(ctx, &dynamodb.TransactWriteItemsInput{TransactItems: actions})
	}
	return classify(err)
}

func (s *Store) action(write store.Write) types.TransactWriteItem {
	if write.Delete {
		return types.TransactWriteItem{Delete: &types.Delete{TableName: s.table, Key: encodeKey(write.Key)}}
	}
	put := &types.Put{TableName: s.table, Item: encodeItem(write.Item)}
	switch {
	case !write.Guarded:
	case write.Version == 1:
		put.ConditionExpression = new("attribute_not_exists(" + stackspec.PartitionKey + ")")
	default:
		put.ConditionExpression = new(versionAttribute + " = :previous")
		put.ExpressionAttributeValues = attributes{":previous": number(write.Version - 1)}
	}
	return types.TransactWriteItem{Put: put}
}
