// Copies the start of each packet that enters or leaves a device of the lab, or that the kernel drops
// there. The tracepoints serve the whole machine, so each program first checks the namespace.
//
// A call of a helper costs as much as all the rest, so the usual packet takes only two.
//
// It needs no headers: the loader finds the kernel's fields by their names, in its BTF.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define NETWORK_ORDER(value) \
    (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? (value) : __builtin_bswap16(value))

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common { u32 inum; };
struct net { struct ns_common ns; };
typedef struct { struct net *net; } possible_net_t;
struct net_device { int ifindex; possible_net_t nd_net; };
struct sock_common { possible_net_t skc_net; };
struct sock { struct sock_common __sk_common; };
struct skb_shared_info { u16 gso_size; };
struct sk_buff {
    struct net_device *dev;
    struct sock *sk;
    u32 len, data_len, tail, end;
    int skb_iif;
    u16 protocol, network_header;
    u8 *head, *data;
    u8 pkt_type : 3;
};
struct trace_event_raw_kfree_skb { void *rx_sk; };
#pragma clang attribute pop
enum skb_drop_reason { SKB_DROP_REASON_NOT_SPECIFIED = 1 };

static void *(*map_lookup)(void *map, const void *key) = (void *)1;
static long (*map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static u64 (*monotonic_ns)(void) = (void *)5;
static u32 (*this_cpu)(void) = (void *)8;
static long (*skb_output)(void *skb, void *map, u64 flags, void *data, u64 size) = (void *)111;
static long (*read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*print_typed)(char *to, u32 size, void *typed, u32 typed_size, u64 flags) = (void *)149;
static long (*print)(char *to, u32 size, const char *format, u64 *data, u32 length) = (void *)165;

enum { HASH = 1, ARRAY = 2, PERF_EVENT_ARRAY = 4 };
enum { MAPPABLE = 1 << 10 };
enum { THIS_CPU = 0xffffffffULL, LOOPED_BACK = 5, UDP = 17 };

// These, the structures and the maps have their twins in tracepoints.rs.
enum kind { LEAVING, ARRIVING, DROPPED };
// A drop can interrupt the other two programs, so drops have a ring of their own on each CPU.
enum { OF_PORTS, OF_DROPS, RINGS };
enum { HEAD_BYTES = 76, MOST_WHOLE_BYTES = 65400, BLOCK_RECORDS = 512, NODE_SLOTS = 1 << 18 };
volatile const u32 ring_blocks = 1;

struct record {
    u64 at_ns;
    u32 device;
    // The device by which a leaving packet had come, or the key of a drop in `drop_names`.
    u32 detail;
    u16 node;
    u16 segment_bytes;
    u8 kind;
    u8 head_bytes;
    // Where the IP header begins in the bytes that follow a long record.
    u16 skipped;
    u8 head[HEAD_BYTES];
};

struct block {
    struct record records[BLOCK_RECORDS];
};

struct node {
    u32 inode;
    u16 number;
    u16 wants_unicast;
};

struct drop_name {
    char reason[80], function[48];
};

// Each has a cache line to itself.
struct count {
    u64 value, padding[7];
};

#define MAP(name, map_type, entries, key_type, value_type, flags) \
    struct {                                                      \
        int (*type)[map_type];                                    \
        int (*max_entries)[entries];                              \
        int (*map_flags)[flags];                                  \
        key_type *key;                                            \
        value_type *value;                                        \
    } name SECTION(".maps")

// By the low bits of a network namespace's inode.
MAP(nodes, ARRAY, NODE_SLOTS, u32, struct node, 0);
// The rings, one after the other. They wait for nobody: the reader notices when it was overtaken.
MAP(blocks, ARRAY, 1, u32, struct block, MAPPABLE);
// The records that found no room, and then how many each ring has had.
MAP(counts, ARRAY, 1, u32, struct count, MAPPABLE);
MAP(drop_names, HASH, 1024, u32, struct drop_name, 0);
// For packets whose bytes lie in pages, which only `skb_output` can reach.
MAP(long_records, PERF_EVENT_ARRAY, 0, u32, u32, 0);

INLINE struct node *node_of(struct net *net) {
    u32 inode = net->ns.inum, slot = inode % NODE_SLOTS;
    struct node *node = map_lookup(&nodes, &slot);
    return node && inode && node->inode == inode ? node : 0;
}

INLINE int is_ip(struct sk_buff *skb) {
    return skb->protocol == NETWORK_ORDER(0x0800) || skb->protocol == NETWORK_ORDER(0x86dd);
}

INLINE void note_missed(void) {
    u32 only = 0;
    u64 *missed = map_lookup(&counts, &only);
    if (missed) __sync_fetch_and_add(missed, 1);
}

INLINE u8 packet_type(struct sk_buff *skb) {
    u8 byte = *((u8 *)skb + __builtin_preserve_field_info(skb->pkt_type, 0));
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? byte >> 5 : byte & 7;
}

INLINE u64 number_at(u8 **field) {
    // The verifier allows no arithmetic on two pointers, so one of them is made a number.
    u64 number = 0;
    read_kernel(&number, sizeof number, field);
    return number;
}

INLINE u16 segment_bytes(struct sk_buff *skb) {
    u16 bytes = 0;
    struct skb_shared_info *shared = (void *)(skb->head + skb->end);
    read_kernel(&bytes, sizeof bytes, &shared->gso_size);
    return bytes;
}

// Reports a packet whose payload lies in pages. Returns 0 if the short record will do.
INLINE int report_long(struct sk_buff *skb, struct record *record, long linear) {
    u8 version = record->head[0] >> 4, protocol = version == 4 ? record->head[9] : record->head[6];
    long skipped = 0, wanted = HEAD_BYTES;
    if (record->kind != ARRIVING)
        skipped = skb->network_header - (number_at(&skb->data) - number_at(&skb->head));
    if (skipped < 0 || (linear >= 20 && protocol != UDP && version == 4)) return 0;
    // Each segment of a batch must be seen, as the link may take them apart.
    if (record->segment_bytes && record->kind == LEAVING)
        wanted = MOST_WHOLE_BYTES;
    else if (linear >= HEAD_BYTES)
        return 0;
    u64 bytes = skb->len < skipped + wanted ? skb->len : skipped + wanted;
    record->skipped = skipped;
    if (skb_output(skb, &long_records, THIS_CPU | bytes << 32, record, sizeof *record))
        note_missed();
    return 1;
}

INLINE int report(struct sk_buff *skb, struct node *node, enum kind kind, u32 detail) {
    u32 ring = this_cpu() * RINGS + (kind == DROPPED ? OF_DROPS : OF_PORTS), of_ring = ring + 1;
    u64 *count = map_lookup(&counts, &of_ring);
    u64 number = count ? *count : 0;
    u32 place = ring * ring_blocks + ((number / BLOCK_RECORDS) & (ring_blocks - 1));
    struct block *block = map_lookup(&blocks, &place);
    if (!(count && block)) {
        note_missed();
        return 0;
    }
    struct record *record = &block->records[number % BLOCK_RECORDS];
    // An arriving packet's header is at its start, and is not marked yet.
    long linear = kind == ARRIVING ? skb->len - skb->data_len : skb->tail - skb->network_header;
    u8 *start = kind == ARRIVING ? skb->data : skb->head + skb->network_header;
    if (read_kernel(record->head, HEAD_BYTES, start)) {
        note_missed();
        return 0;
    }
    u8 *head = record->head;
    int is_multicast = head[0] >> 4 == 4 ? head[16] >= 224 : head[24] == 0xff;
    if (!(is_multicast || node->wants_unicast || linear < 20)) return 0;

    record->at_ns = monotonic_ns();
    record->device = skb->dev->ifindex;
    record->detail = detail;
    record->node = node->number;
    record->kind = kind;
    record->head_bytes = linear < HEAD_BYTES ? linear : HEAD_BYTES;
    record->segment_bytes = record->skipped = 0;
    // A batch of multicast has its payload in pages, unless its device cannot take such.
    if (!is_multicast || skb->data_len || linear > 1500) {
        record->segment_bytes = segment_bytes(skb);
        if (report_long(skb, record, linear)) return 0;
    }
    asm volatile("" ::: "memory");
    *count = number + 1;
    return 0;
}

SECTION("tp_btf/net_dev_queue") int leaving(u64 *arguments) {
    struct sk_buff *skb = (void *)arguments[0];
    struct node *node = node_of(skb->dev->nd_net.net);
    return node && is_ip(skb) ? report(skb, node, LEAVING, skb->skb_iif) : 0;
}

SECTION("tp_btf/netif_receive_skb") int arriving(u64 *arguments) {
    struct sk_buff *skb = (void *)arguments[0];
    struct node *node = node_of(skb->dev->nd_net.net);
    int is_wanted = node && is_ip(skb) && packet_type(skb) != LOOPED_BACK;
    return is_wanted ? report(skb, node, ARRIVING, 0) : 0;
}

static const char symbol_format[] = "%ps";

// The reasons' numbers differ between kernels, so this one spells them out.
INLINE u32 name_drop(u32 reason, u64 location) {
    u32 key = location * 31 + reason;
    if (!map_lookup(&drop_names, &key)) {
        struct drop_name name = {};
        struct { void *value; u32 type, flags; } typed = {
            &reason, __builtin_btf_type_id(*(enum skb_drop_reason *)0, 1), 0};
        print_typed(name.reason, sizeof name.reason, &typed, sizeof typed, 0);
        print(name.function, sizeof name.function, symbol_format, &location, sizeof location);
        map_update(&drop_names, &key, &name, 0);
    }
    return key;
}

SECTION("tp_btf/kfree_skb") int dropped(u64 *arguments) {
    struct sk_buff *skb = (void *)arguments[0];
    struct node *node = node_of(skb->dev->nd_net.net);
    // A packet that has reached a socket has no device any more.
    if (!node && __builtin_preserve_field_info(((struct trace_event_raw_kfree_skb *)0)->rx_sk, 2)) {
        struct sock *receiver = (void *)arguments[3];
        if (receiver) node = node_of(receiver->__sk_common.skc_net.net);
    }
    struct sock *owner = skb->sk;
    if (!node && owner) node = node_of(owner->__sk_common.skc_net.net);
    if (!node || !is_ip(skb) || packet_type(skb) == LOOPED_BACK) return 0;
    // A router drops each packet that it has copied, on arrival and for no reason. That says nothing.
    u32 no_reason = __builtin_preserve_enum_value(
        *(typeof(enum skb_drop_reason) *)SKB_DROP_REASON_NOT_SPECIFIED, 1);
    if (arguments[2] == no_reason && skb->skb_iif == skb->dev->ifindex) return 0;
    return report(skb, node, DROPPED, name_drop(arguments[2], arguments[1]));
}

// The kernel lends these helpers only to programs whose licence suits its own.
char licence[] SECTION("license") = "Dual MIT/GPL";
