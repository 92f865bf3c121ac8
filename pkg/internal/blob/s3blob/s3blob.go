// Package s3blob keeps blobs in an S3 bucket.
package s3blob

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/turnbook/turnbook/pkg/internal/blob"
)

// Bucket holds the blobs.
type Bucket struct {
	client *s3.Client
	name   *string
}

// New uses an existing bucket.
func New(config aws.Config, name string) *Bucket {
	return &Bucket{client: s3.NewFromConfig(config), name: &name}
}

// Put writes a blob.
func (b *Bucket) Put(ctx context.Context, key string, data []byte) error {
	_, err := b.client.PutObject(ctx, &s3.PutObjectInput{Bucket: b.name, Key: &key, Body: bytes.NewReader(data)})
	return err
}

// Get reads a blob.
func (b *Bucket) Get(ctx context.Context, key string) ([]byte, error) {
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: &key})
	if _, missing := errors.AsType[*types.NoSuchKey](err); missing {
		return nil, blob.ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = object.Body.Close() }()
	return io.ReadAll(object.Body)
}

// Delete removes a blob.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.name, Key: &key})
	return err
}

// DeleteFolder removes a folder's blobs.
func (b *Bucket) DeleteFolder(ctx context.Context, folder string) error {
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: b.name, Prefix: new(folder + "/")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, object := range page.Contents {
			if err := b.Delete(ctx, *object.Key); err != nil {
				return err
			}
		}
	}
	return nil
}
