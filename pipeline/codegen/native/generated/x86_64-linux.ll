; Generated from ../c/runtime.c by `make native`. Do not edit.

%struct.PythonTable = type { ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr }
%struct.Worker = type { i8, %union.sem_t, i64, [80 x i8] }
%union.sem_t = type { i64, [24 x i8] }
%struct.Job = type { %struct.Loop, i64, i64, i32, i32, [80 x i8], [1024 x %struct.anon.0] }
%struct.Loop = type { ptr, ptr, i64 }
%struct.anon.0 = type { i64, [120 x i8] }
%struct.Call = type { ptr, ptr, ptr, ptr }
%struct.Parameter = type { ptr, ptr, i32, %struct.ElementType, i32, i32, i64 }
%struct.ElementType = type { i8, i8, i16 }
%struct.Formula = type { i32, i64, ptr, ptr }
%struct.Tensor = type { ptr, i32, i32, i32, %struct.ElementType, ptr, ptr, i64 }
%struct.Size = type { ptr, i64, i64, i32, i32, i32 }
%struct.Step = type { ptr, ptr, ptr, ptr, i64, i64 }
%struct.timespec = type { i64, i64 }
%union.pthread_attr_t = type { i64, [48 x i8] }
%struct.Region = type { i32, i32, i64 }
%struct.Place = type { i32, i64 }
%struct.cpu_set_t = type { [16 x i64] }

@thread_limit = internal unnamed_addr global i32 1024, align 4
@pool_in_use = internal global ptr @run_on_own_pool, align 8
@.str = private unnamed_addr constant [3 x i8] c"%s\00", align 1
@.str.1 = private unnamed_addr constant [37 x i8] c"cannot use the weights file (%s): %s\00", align 1
@tw_python_table = local_unnamed_addr constant %struct.PythonTable { ptr @call_with_arrays, ptr @pack_constants, ptr @time_runs, ptr @missing_feature, ptr @tilewright_free, ptr @tw_free_workspaces, ptr @run_on_own_pool, ptr @pool_in_use, ptr @pack_into, ptr @time_steps, ptr @tw_map_weights }, align 8
@pool_locked = internal global i8 0, align 128
@stopping = internal unnamed_addr global i8 0, align 128
@worker_count = internal unnamed_addr global i32 0, align 4
@workers = internal global [1024 x %struct.Worker] zeroinitializer, align 128
@.str.2 = private unnamed_addr constant [16 x i8] c"/proc/self/maps\00", align 1
@.str.3 = private unnamed_addr constant [3 x i8] c"re\00", align 1
@.str.4 = private unnamed_addr constant [5 x i8] c"%.*s\00", align 1
@.str.5 = private unnamed_addr constant [2 x i8] c"\0A\00", align 1
@.str.6 = private unnamed_addr constant [38 x i8] c"it was not exported with this library\00", align 1
@.str.7 = private unnamed_addr constant [27 x i8] c"it is truncated or damaged\00", align 1
@.str.8 = private unnamed_addr constant [59 x i8] c"this processor lacks %s, which the kernel was compiled for\00", align 1
@.str.9 = private unnamed_addr constant [46 x i8] c"the kernel takes %d tensors, but was given %d\00", align 1
@.str.10 = private unnamed_addr constant [15 x i8] c"argument %s %s\00", align 1
@.str.11 = private unnamed_addr constant [18 x i8] c"is not on the CPU\00", align 1
@.str.12 = private unnamed_addr constant [31 x i8] c"was given another element type\00", align 1
@.str.13 = private unnamed_addr constant [24 x i8] c"was given another shape\00", align 1
@.str.14 = private unnamed_addr constant [80 x i8] c"no shape shows the size %s, so call the function that ends in _sized or _arrays\00", align 1
@.str.15 = private unnamed_addr constant [80 x i8] c"argument %s has extent %lld in dimension %d, which fits no %s from %lld to %lld\00", align 1
@.str.16 = private unnamed_addr constant [34 x i8] c", with %s = %lld from argument %s\00", align 1
@.str.17 = private unnamed_addr constant [51 x i8] c"argument %s is an output, and overlaps argument %s\00", align 1
@.str.18 = private unnamed_addr constant [36 x i8] c"argument %s was given another shape\00", align 1
@.str.19 = private unnamed_addr constant [66 x i8] c"argument %s has extent %lld in dimension %d, but should have %lld\00", align 1
@.str.20 = private unnamed_addr constant [27 x i8] c"is not dense and row-major\00", align 1
@.str.21 = private unnamed_addr constant [39 x i8] c"is null, or not aligned to its element\00", align 1
@.str.22 = private unnamed_addr constant [71 x i8] c"the size %s is %lld, but the kernel was built for %s from %lld to %lld\00", align 1
@.str.23 = private unnamed_addr constant [10 x i8] c"%s, in %s\00", align 1
@.str.24 = private unnamed_addr constant [33 x i8] c"a gather's index is out of range\00", align 1
@.str.25 = private unnamed_addr constant [31 x i8] c"an integer was divided by zero\00", align 1
@.str.26 = private unnamed_addr constant [46 x i8] c"there is no memory for the kernel's workspace\00", align 1
@.str.27 = private unnamed_addr constant [68 x i8] c"a gather's index is out of range and an integer was divided by zero\00", align 1
@running_plans = internal global i32 0, align 128
@fork_handler_installed = internal unnamed_addr global i1 false, align 1
@openmp.0 = internal unnamed_addr global i32 0, align 8
@openmp.1 = internal unnamed_addr global i64 0, align 8
@openmp.2 = internal unnamed_addr global i64 0, align 8
@openmp.3 = internal unnamed_addr global i64 0, align 8
@openmp.4 = internal unnamed_addr global ptr null, align 8
@openmp.5 = internal unnamed_addr global ptr null, align 8
@openmp.6 = internal unnamed_addr global ptr null, align 8
@openmp.7 = internal unnamed_addr global ptr null, align 8
@workers_ran_last_loop = internal unnamed_addr global i8 0, align 1
@worker_job = internal global %struct.Job zeroinitializer, align 128
@.str.28 = private unnamed_addr constant [14 x i8] c"GOMP_parallel\00", align 1
@.str.29 = private unnamed_addr constant [20 x i8] c"omp_get_max_threads\00", align 1
@.str.30 = private unnamed_addr constant [19 x i8] c"omp_get_thread_num\00", align 1
@.str.31 = private unnamed_addr constant [16 x i8] c"omp_in_parallel\00", align 1
@.str.32 = private unnamed_addr constant [16 x i8] c"/proc/self/stat\00", align 1
@openmp_job = internal global %struct.Job zeroinitializer, align 128
@switch.table.report.33 = private unnamed_addr constant [6 x ptr] [ptr @.str.24, ptr @.str.25, ptr @.str.27, ptr @.str.27, ptr @.str.27, ptr @.str.26], align 8

; Function Attrs: nounwind optsize uwtable
define weak void @tilewright_set_num_threads(i32 noundef %0) local_unnamed_addr #0 {
  %2 = icmp sgt i32 %0, 0
  %3 = select i1 %2, i32 %0, i32 1024
  store atomic i32 %3, ptr @thread_limit monotonic, align 4
  ret void
}

; Function Attrs: nounwind optsize uwtable
define weak i32 @tw_parallel(ptr noundef %0, ptr noundef %1, i64 noundef %2, i32 noundef %3) local_unnamed_addr #0 {
  %5 = load atomic i32, ptr @thread_limit monotonic, align 4
  %6 = tail call i32 @llvm.smin.i32(i32 %3, i32 %5)
  %7 = load ptr, ptr @pool_in_use, align 8
  %8 = tail call i32 %7(ptr noundef %0, ptr noundef %1, i64 noundef %2, i32 noundef %6) #20
  ret i32 %8
}

; Function Attrs: nounwind optsize uwtable
define void @tw_stop_workers() local_unnamed_addr #0 {
  %1 = atomicrmw xchg ptr @pool_locked, i8 1 acquire, align 128
  %2 = trunc i8 %1 to i1
  br i1 %2, label %17, label %3

3:                                                ; preds = %0
  store atomic i8 1, ptr @stopping monotonic, align 128
  %4 = load i32, ptr @worker_count, align 4
  %5 = add nsw i32 %4, 1
  tail call fastcc void @wake_workers(i32 noundef %5) #21
  %6 = load i32, ptr @worker_count, align 4
  %7 = icmp slt i32 %6, 1
  br i1 %7, label %17, label %8

8:                                                ; preds = %3, %8
  %9 = phi i64 [ %13, %8 ], [ 1, %3 ]
  %10 = getelementptr inbounds nuw [1024 x %struct.Worker], ptr @workers, i64 0, i64 %9, i32 2
  %11 = load i64, ptr %10, align 8
  %12 = tail call i32 @pthread_join(i64 noundef %11, ptr noundef null) #20
  %13 = add nuw nsw i64 %9, 1
  %14 = load i32, ptr @worker_count, align 4
  %15 = sext i32 %14 to i64
  %16 = icmp slt i64 %9, %15
  br i1 %16, label %8, label %17, !llvm.loop !4

17:                                               ; preds = %8, %3, %0
  ret void
}

; Function Attrs: nounwind optsize uwtable
define weak void @tilewright_free(ptr noundef %0) #0 {
  %2 = icmp eq ptr %0, null
  br i1 %2, label %9, label %3

3:                                                ; preds = %1
  %4 = getelementptr inbounds i8, ptr %0, i64 -16
  %5 = load ptr, ptr %4, align 8
  %6 = getelementptr inbounds i8, ptr %0, i64 -8
  %7 = load i64, ptr %6, align 8
  %8 = tail call i32 @munmap(ptr noundef %5, i64 noundef %7) #20
  br label %9

9:                                                ; preds = %1, %3
  ret void
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite)
declare void @llvm.lifetime.start.p0(i64 immarg, ptr nocapture) #1

; Function Attrs: mustprogress nocallback nofree nounwind willreturn memory(argmem: readwrite)
declare void @llvm.memcpy.p0.p0.i64(ptr noalias nocapture writeonly, ptr noalias nocapture readonly, i64, i1 immarg) #2

; Function Attrs: nounwind optsize
declare i32 @munmap(ptr noundef, i64 noundef) local_unnamed_addr #3

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite)
declare void @llvm.lifetime.end.p0(i64 immarg, ptr nocapture) #1

; Function Attrs: nounwind optsize uwtable
define void @tw_free_workspaces(ptr nocapture noundef %0) #0 {
  %2 = getelementptr inbounds nuw i8, ptr %0, i64 88
  br label %8

3:                                                ; preds = %8
  %4 = add nuw nsw i64 %9, 1
  %5 = icmp eq i64 %4, 8
  br i1 %5, label %13, label %6

6:                                                ; preds = %3, %14
  %7 = phi i64 [ %4, %3 ], [ 0, %14 ]
  br label %8, !llvm.loop !6

8:                                                ; preds = %6, %1
  %9 = phi i64 [ 0, %1 ], [ %7, %6 ]
  %10 = getelementptr inbounds nuw [8 x ptr], ptr %2, i64 0, i64 %9
  %11 = atomicrmw xchg ptr %10, i64 0 acquire, align 8
  %12 = icmp eq i64 %11, 0
  br i1 %12, label %3, label %14

13:                                               ; preds = %3
  ret void

14:                                               ; preds = %8
  %15 = inttoptr i64 %11 to ptr
  tail call void @tilewright_free(ptr noundef nonnull %15) #21
  br label %6
}

; Function Attrs: nounwind optsize uwtable
define range(i32 0, 8) i32 @tw_map_weights(ptr nocapture noundef readonly %0, ptr noundef %1, ptr noundef writeonly %2) #0 {
  %4 = alloca [64 x i8], align 16
  %5 = alloca ptr, align 8
  %6 = alloca ptr, align 8
  %7 = alloca i64, align 8
  %8 = alloca [4096 x i8], align 16
  %9 = getelementptr inbounds nuw i8, ptr %0, i64 152
  %10 = load ptr, ptr %9, align 8
  %11 = icmp eq ptr %10, null
  br i1 %11, label %119, label %12

12:                                               ; preds = %3
  %13 = getelementptr inbounds nuw i8, ptr %10, i64 16
  %14 = load ptr, ptr %13, align 8
  %15 = load i8, ptr %14, align 1
  %16 = icmp eq i8 %15, 0
  br i1 %16, label %119, label %17

17:                                               ; preds = %12
  %18 = getelementptr inbounds nuw i8, ptr %10, i64 40
  %19 = load atomic i64, ptr %18 acquire, align 8
  %20 = icmp eq i64 %19, 0
  br i1 %20, label %21, label %119

21:                                               ; preds = %17
  call void @llvm.lifetime.start.p0(i64 4096, ptr nonnull %8) #17
  call void @llvm.memset.p0.i64(ptr noundef nonnull align 16 dereferenceable(4096) %8, i8 0, i64 4096, i1 false)
  %22 = icmp eq ptr %1, null
  br i1 %22, label %23, label %66

23:                                               ; preds = %21
  %24 = load ptr, ptr %13, align 8
  %25 = tail call noalias ptr @fopen(ptr noundef nonnull @.str.2, ptr noundef nonnull @.str.3) #21
  %26 = icmp eq ptr %25, null
  br i1 %26, label %55, label %27

27:                                               ; preds = %23
  call void @llvm.lifetime.start.p0(i64 8, ptr nonnull %5) #17
  store ptr null, ptr %5, align 8
  call void @llvm.lifetime.start.p0(i64 8, ptr nonnull %6) #17
  call void @llvm.lifetime.start.p0(i64 8, ptr nonnull %7) #17
  store i64 0, ptr %7, align 8
  %28 = call i64 @getline(ptr noundef nonnull %5, ptr noundef nonnull %7, ptr noundef nonnull %25) #20
  %29 = icmp sgt i64 %28, 0
  br i1 %29, label %30, label %32

30:                                               ; preds = %27
  %31 = ptrtoint ptr %24 to i64
  br label %35

32:                                               ; preds = %52, %27
  call void @llvm.lifetime.end.p0(i64 8, ptr nonnull %7) #17
  %33 = load ptr, ptr %5, align 8
  call void @free(ptr noundef %33) #20
  %34 = call i32 @fclose(ptr noundef nonnull %25) #21
  call void @llvm.lifetime.end.p0(i64 8, ptr nonnull %6) #17
  call void @llvm.lifetime.end.p0(i64 8, ptr nonnull %5) #17
  br label %55

35:                                               ; preds = %52, %30
  %36 = load ptr, ptr %5, align 8
  %37 = call i64 @strtoul(ptr noundef %36, ptr noundef nonnull %6, i32 noundef 16) #20
  %38 = load ptr, ptr %6, align 8
  %39 = getelementptr inbounds nuw i8, ptr %38, i64 1
  %40 = call i64 @strtoul(ptr nocapture noundef nonnull %39, ptr noundef null, i32 noundef 16) #20
  %41 = load ptr, ptr %5, align 8
  %42 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %41, i32 noundef 47) #22
  %43 = icmp eq ptr %42, null
  br i1 %43, label %52, label %44

44:                                               ; preds = %35
  %45 = icmp ule i64 %37, %31
  %46 = icmp ugt i64 %40, %31
  %47 = select i1 %45, i1 %46, i1 false
  br i1 %47, label %48, label %52

48:                                               ; preds = %44
  %49 = call i64 @strcspn(ptr noundef nonnull %42, ptr noundef nonnull @.str.5) #22
  %50 = trunc i64 %49 to i32
  %51 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %8, i64 noundef 4096, ptr noundef nonnull @.str.4, i32 noundef %50, ptr noundef nonnull %42) #20
  br label %52

52:                                               ; preds = %48, %44, %35
  %53 = call i64 @getline(ptr noundef nonnull %5, ptr noundef nonnull %7, ptr noundef nonnull %25) #20
  %54 = icmp sgt i64 %53, 0
  br i1 %54, label %35, label %32, !llvm.loop !7

55:                                               ; preds = %23, %32
  %56 = call ptr @strrchr(ptr noundef nonnull dereferenceable(1) %8, i32 noundef 47) #22
  %57 = icmp eq ptr %56, null
  %58 = getelementptr inbounds nuw i8, ptr %56, i64 1
  %59 = select i1 %57, ptr %8, ptr %58
  %60 = getelementptr inbounds nuw i8, ptr %8, i64 4096
  %61 = ptrtoint ptr %60 to i64
  %62 = ptrtoint ptr %59 to i64
  %63 = sub i64 %61, %62
  %64 = load ptr, ptr %13, align 8
  %65 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull %59, i64 noundef %63, ptr noundef nonnull @.str, ptr noundef %64) #20
  br label %66

66:                                               ; preds = %55, %21
  %67 = phi ptr [ %1, %21 ], [ %8, %55 ]
  %68 = call i32 (ptr, i32, ...) @open(ptr noundef nonnull %67, i32 noundef 524288) #20
  %69 = icmp slt i32 %68, 0
  br i1 %69, label %91, label %70

70:                                               ; preds = %66
  call void @llvm.lifetime.start.p0(i64 64, ptr nonnull %4) #17
  %71 = getelementptr inbounds nuw i8, ptr %10, i64 32
  %72 = load i64, ptr %71, align 8
  %73 = add nsw i64 %72, 64
  %74 = call i64 @read(i32 noundef range(i32 0, -2147483648) %68, ptr noundef nonnull %4, i64 noundef 64) #20
  %75 = icmp eq i64 %74, 64
  br i1 %75, label %76, label %95

76:                                               ; preds = %70
  %77 = getelementptr inbounds nuw i8, ptr %10, i64 24
  %78 = load ptr, ptr %77, align 8
  %79 = call i32 @bcmp(ptr noundef nonnull dereferenceable(64) %4, ptr noundef nonnull dereferenceable(64) %78, i64 64)
  %80 = icmp eq i32 %79, 0
  br i1 %80, label %81, label %95

81:                                               ; preds = %76
  %82 = call i64 @lseek(i32 noundef range(i32 0, -2147483648) %68, i64 noundef 0, i32 noundef 2) #20
  %83 = icmp eq i64 %82, %73
  br i1 %83, label %84, label %95

84:                                               ; preds = %81
  %85 = call ptr @mmap(ptr noundef null, i64 noundef %73, i32 noundef 1, i32 noundef 2, i32 noundef range(i32 0, -2147483648) %68, i64 noundef 0) #20
  %86 = icmp eq ptr %85, inttoptr (i64 -1 to ptr)
  br i1 %86, label %87, label %95

87:                                               ; preds = %84
  %88 = tail call ptr @__errno_location() #23
  %89 = load i32, ptr %88, align 4
  %90 = call ptr @strerror(i32 noundef %89) #20
  br label %95

91:                                               ; preds = %66
  %92 = tail call ptr @__errno_location() #23
  %93 = load i32, ptr %92, align 4
  %94 = call ptr @strerror(i32 noundef %93) #20
  br label %99

95:                                               ; preds = %87, %84, %81, %76, %70
  %96 = phi ptr [ inttoptr (i64 -1 to ptr), %87 ], [ %85, %84 ], [ null, %81 ], [ null, %76 ], [ null, %70 ]
  %97 = phi ptr [ %90, %87 ], [ null, %84 ], [ @.str.7, %81 ], [ @.str.6, %76 ], [ @.str.6, %70 ]
  call void @llvm.lifetime.end.p0(i64 64, ptr nonnull %4) #17
  %98 = call i32 @close(i32 noundef %68) #20
  br label %99

99:                                               ; preds = %91, %95
  %100 = phi ptr [ %97, %95 ], [ %94, %91 ]
  %101 = phi ptr [ %96, %95 ], [ null, %91 ]
  %102 = icmp eq ptr %100, null
  br i1 %102, label %107, label %103

103:                                              ; preds = %99
  %104 = icmp eq ptr %2, null
  br i1 %104, label %117, label %105

105:                                              ; preds = %103
  %106 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %2, i64 noundef 256, ptr noundef nonnull @.str.1, ptr noundef nonnull %100, ptr noundef nonnull %67) #20
  br label %117

107:                                              ; preds = %99
  %108 = getelementptr inbounds nuw i8, ptr %101, i64 64
  %109 = ptrtoint ptr %108 to i64
  %110 = cmpxchg ptr %18, i64 0, i64 %109 seq_cst seq_cst, align 8
  %111 = extractvalue { i64, i1 } %110, 1
  br i1 %111, label %117, label %112

112:                                              ; preds = %107
  %113 = getelementptr inbounds nuw i8, ptr %10, i64 32
  %114 = load i64, ptr %113, align 8
  %115 = add nsw i64 %114, 64
  %116 = call i32 @munmap(ptr noundef nonnull %101, i64 noundef %115) #20
  br label %117

117:                                              ; preds = %107, %112, %105, %103
  %118 = phi i32 [ 7, %103 ], [ 7, %105 ], [ 0, %112 ], [ 0, %107 ]
  call void @llvm.lifetime.end.p0(i64 4096, ptr nonnull %8) #17
  br label %119

119:                                              ; preds = %17, %3, %12, %117
  %120 = phi i32 [ %118, %117 ], [ 0, %12 ], [ 0, %3 ], [ 0, %17 ]
  ret i32 %120
}

; Function Attrs: mustprogress nocallback nofree nounwind willreturn memory(argmem: write)
declare void @llvm.memset.p0.i64(ptr nocapture writeonly, i8, i64, i1 immarg) #4

; Function Attrs: mustprogress nofree nounwind optsize willreturn memory(argmem: read)
declare ptr @strrchr(ptr noundef, i32 noundef) local_unnamed_addr #5

; Function Attrs: nofree nounwind optsize
declare noundef i32 @snprintf(ptr noalias nocapture noundef writeonly, i64 noundef, ptr nocapture noundef readonly, ...) local_unnamed_addr #6

; Function Attrs: nofree optsize
declare noundef i32 @open(ptr nocapture noundef readonly, i32 noundef, ...) local_unnamed_addr #7

; Function Attrs: nounwind optsize
declare ptr @strerror(i32 noundef) local_unnamed_addr #3

; Function Attrs: mustprogress nofree nosync nounwind optsize willreturn memory(none)
declare ptr @__errno_location() local_unnamed_addr #8

; Function Attrs: optsize
declare i32 @close(i32 noundef) local_unnamed_addr #9

; Function Attrs: nounwind optsize uwtable
define void @tw_unmap_weights(ptr nocapture noundef readonly %0) local_unnamed_addr #0 {
  %2 = getelementptr inbounds nuw i8, ptr %0, i64 152
  %3 = load ptr, ptr %2, align 8
  %4 = icmp eq ptr %3, null
  br i1 %4, label %16, label %5

5:                                                ; preds = %1
  %6 = getelementptr inbounds nuw i8, ptr %3, i64 40
  %7 = atomicrmw xchg ptr %6, i64 0 seq_cst, align 8
  %8 = icmp eq i64 %7, 0
  br i1 %8, label %16, label %9

9:                                                ; preds = %5
  %10 = inttoptr i64 %7 to ptr
  %11 = getelementptr inbounds i8, ptr %10, i64 -64
  %12 = getelementptr inbounds nuw i8, ptr %3, i64 32
  %13 = load i64, ptr %12, align 8
  %14 = add nsw i64 %13, 64
  %15 = tail call i32 @munmap(ptr noundef nonnull %11, i64 noundef %14) #20
  br label %16

16:                                               ; preds = %9, %5, %1
  ret void
}

; Function Attrs: nounwind optsize uwtable
define range(i32 0, 256) i32 @tw_call(ptr noundef %0, ptr noundef %1, ptr noundef %2, i32 noundef %3, ptr noundef %4) local_unnamed_addr #0 {
  %6 = alloca %struct.Call, align 8
  %7 = getelementptr inbounds nuw i8, ptr %0, i64 64
  %8 = load i32, ptr %7, align 8
  %9 = add nsw i32 %8, 1
  %10 = zext i32 %9 to i64
  %11 = alloca i64, i64 %10, align 16
  %12 = getelementptr inbounds nuw i8, ptr %0, i64 48
  %13 = load i32, ptr %12, align 8
  %14 = add nsw i32 %13, 1
  %15 = zext i32 %14 to i64
  %16 = alloca ptr, i64 %15, align 16
  %17 = sext i32 %13 to i64
  %18 = getelementptr inbounds ptr, ptr %16, i64 %17
  store ptr %11, ptr %18, align 8
  call void @llvm.lifetime.start.p0(i64 32, ptr nonnull %6) #17
  store ptr %0, ptr %6, align 8
  %19 = getelementptr inbounds nuw i8, ptr %6, i64 8
  store ptr %16, ptr %19, align 8
  %20 = getelementptr inbounds nuw i8, ptr %6, i64 16
  store ptr %1, ptr %20, align 8
  %21 = getelementptr inbounds nuw i8, ptr %6, i64 24
  store ptr null, ptr %21, align 8
  %22 = call fastcc i32 @check_call(ptr noundef %6, ptr noundef %2, i32 noundef %3, i32 noundef 0, ptr noundef %4) #21
  %23 = icmp eq i32 %22, 0
  br i1 %23, label %24, label %26

24:                                               ; preds = %5
  %25 = call fastcc i32 @run_and_report(ptr noundef %6, ptr noundef %4) #21
  br label %26

26:                                               ; preds = %5, %24
  %27 = phi i32 [ %25, %24 ], [ %22, %5 ]
  call void @llvm.lifetime.end.p0(i64 32, ptr nonnull %6) #17
  ret i32 %27
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn
declare ptr @llvm.stacksave.p0() #10

; Function Attrs: nounwind optsize uwtable
define internal fastcc range(i32 0, 6) i32 @check_call(ptr nocapture noundef nonnull readonly %0, ptr noundef readonly %1, i32 noundef %2, i32 noundef range(i32 0, 3) %3, ptr noundef %4) unnamed_addr #0 {
  %6 = load ptr, ptr %0, align 8
  %7 = tail call ptr @missing_feature(ptr noundef %6) #21
  %8 = icmp eq ptr %7, null
  br i1 %8, label %13, label %9

9:                                                ; preds = %5
  %10 = icmp eq ptr %4, null
  br i1 %10, label %201, label %11

11:                                               ; preds = %9
  %12 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 256, ptr noundef nonnull @.str.8, ptr noundef nonnull %7) #20
  br label %201

13:                                               ; preds = %5
  %14 = icmp eq ptr %1, null
  %15 = select i1 %14, i32 0, i32 %2
  %16 = getelementptr inbounds nuw i8, ptr %6, i64 48
  %17 = load i32, ptr %16, align 8
  %18 = icmp eq i32 %15, %17
  br i1 %18, label %19, label %26

19:                                               ; preds = %13
  %20 = icmp sgt i32 %15, 0
  br i1 %20, label %21, label %97

21:                                               ; preds = %19
  %22 = getelementptr inbounds nuw i8, ptr %6, i64 56
  %23 = load ptr, ptr %22, align 8
  %24 = icmp eq i32 %3, 2
  %25 = zext nneg i32 %15 to i64
  br label %30

26:                                               ; preds = %13
  %27 = icmp eq ptr %4, null
  br i1 %27, label %201, label %28

28:                                               ; preds = %26
  %29 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 256, ptr noundef nonnull @.str.9, i32 noundef %17, i32 noundef %15) #20
  br label %201

30:                                               ; preds = %21, %94
  %31 = phi i64 [ 0, %21 ], [ %95, %94 ]
  %32 = getelementptr inbounds nuw %struct.Parameter, ptr %23, i64 %31
  br i1 %24, label %33, label %53

33:                                               ; preds = %30
  %34 = getelementptr inbounds nuw i8, ptr %32, i64 16
  %35 = load i32, ptr %34, align 8
  %36 = icmp sgt i32 %35, 0
  br i1 %36, label %37, label %49

37:                                               ; preds = %33
  %38 = getelementptr inbounds nuw i8, ptr %32, i64 8
  %39 = load ptr, ptr %38, align 8
  %40 = zext nneg i32 %35 to i64
  br label %44

41:                                               ; preds = %44
  %42 = add nuw nsw i64 %45, 1
  %43 = icmp eq i64 %42, %40
  br i1 %43, label %49, label %44, !llvm.loop !8

44:                                               ; preds = %41, %37
  %45 = phi i64 [ 0, %37 ], [ %42, %41 ]
  %46 = getelementptr inbounds nuw %struct.Formula, ptr %39, i64 %45
  %47 = load i32, ptr %46, align 8
  %48 = icmp eq i32 %47, 0
  br i1 %48, label %41, label %94

49:                                               ; preds = %41, %33
  %50 = getelementptr inbounds nuw i8, ptr %32, i64 24
  %51 = load i32, ptr %50, align 8
  %52 = icmp eq i32 %51, 1
  br i1 %52, label %53, label %94

53:                                               ; preds = %30, %49
  %54 = getelementptr inbounds nuw %struct.Tensor, ptr %1, i64 %31
  %55 = getelementptr inbounds nuw i8, ptr %54, i64 8
  %56 = load i32, ptr %55, align 8
  switch i32 %56, label %88 [
    i32 1, label %57
    i32 3, label %57
  ]

57:                                               ; preds = %53, %53
  %58 = getelementptr inbounds nuw i8, ptr %32, i64 20
  %59 = load i32, ptr %58, align 4
  %60 = lshr i32 %59, 16
  %61 = getelementptr inbounds nuw i8, ptr %54, i64 20
  %62 = load i8, ptr %61, align 4
  %63 = trunc i32 %59 to i8
  %64 = icmp eq i8 %62, %63
  br i1 %64, label %65, label %88

65:                                               ; preds = %57
  %66 = lshr i32 %59, 8
  %67 = getelementptr inbounds nuw i8, ptr %54, i64 21
  %68 = load i8, ptr %67, align 1
  %69 = trunc i32 %66 to i8
  %70 = icmp eq i8 %68, %69
  br i1 %70, label %71, label %88

71:                                               ; preds = %65
  %72 = getelementptr inbounds nuw i8, ptr %54, i64 22
  %73 = load i16, ptr %72, align 2
  %74 = zext i16 %73 to i32
  %75 = icmp eq i32 %60, %74
  br i1 %75, label %76, label %88

76:                                               ; preds = %71
  %77 = getelementptr inbounds nuw i8, ptr %54, i64 16
  %78 = load i32, ptr %77, align 8
  %79 = getelementptr inbounds nuw i8, ptr %32, i64 16
  %80 = load i32, ptr %79, align 8
  %81 = icmp eq i32 %78, %80
  br i1 %81, label %82, label %88

82:                                               ; preds = %76
  %83 = icmp sgt i32 %78, 0
  br i1 %83, label %84, label %94

84:                                               ; preds = %82
  %85 = getelementptr inbounds nuw i8, ptr %54, i64 24
  %86 = load ptr, ptr %85, align 8
  %87 = icmp eq ptr %86, null
  br i1 %87, label %88, label %94

88:                                               ; preds = %53, %71, %84, %76, %65, %57
  %89 = phi ptr [ @.str.12, %57 ], [ @.str.12, %65 ], [ @.str.13, %76 ], [ @.str.13, %84 ], [ @.str.12, %71 ], [ @.str.11, %53 ]
  %90 = icmp eq ptr %4, null
  br i1 %90, label %201, label %91

91:                                               ; preds = %88
  %92 = load ptr, ptr %32, align 8
  %93 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 256, ptr noundef nonnull @.str.10, ptr noundef %92, ptr noundef nonnull %89) #20
  br label %201

94:                                               ; preds = %44, %82, %84, %49
  %95 = add nuw nsw i64 %31, 1
  %96 = icmp eq i64 %95, %25
  br i1 %96, label %97, label %30, !llvm.loop !9

97:                                               ; preds = %94, %19
  %98 = icmp eq i32 %3, 0
  br i1 %98, label %99, label %199

99:                                               ; preds = %97
  %100 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %101 = load ptr, ptr %100, align 8
  %102 = load ptr, ptr %0, align 8
  %103 = getelementptr inbounds nuw i8, ptr %102, i64 48
  %104 = load i32, ptr %103, align 8
  %105 = sext i32 %104 to i64
  %106 = getelementptr inbounds ptr, ptr %101, i64 %105
  %107 = load ptr, ptr %106, align 8
  %108 = getelementptr inbounds nuw i8, ptr %6, i64 64
  %109 = load i32, ptr %108, align 8
  %110 = icmp sgt i32 %109, 0
  br i1 %110, label %111, label %199

111:                                              ; preds = %99
  %112 = getelementptr inbounds nuw i8, ptr %6, i64 72
  %113 = getelementptr inbounds nuw i8, ptr %6, i64 56
  br label %114

114:                                              ; preds = %194, %111
  %115 = phi i64 [ 0, %111 ], [ %195, %194 ]
  %116 = load ptr, ptr %112, align 8
  %117 = getelementptr inbounds nuw %struct.Size, ptr %116, i64 %115
  %118 = getelementptr inbounds nuw i8, ptr %117, i64 28
  %119 = load i32, ptr %118, align 4
  %120 = icmp eq i32 %119, -1
  br i1 %120, label %121, label %126

121:                                              ; preds = %114
  %122 = icmp eq ptr %4, null
  br i1 %122, label %201, label %123

123:                                              ; preds = %121
  %124 = load ptr, ptr %117, align 8
  %125 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 256, ptr noundef nonnull @.str.14, ptr noundef %124) #20
  br label %201

126:                                              ; preds = %114
  %127 = load ptr, ptr %113, align 8
  %128 = sext i32 %119 to i64
  %129 = getelementptr inbounds %struct.Parameter, ptr %127, i64 %128
  %130 = getelementptr inbounds nuw i8, ptr %129, i64 8
  %131 = load ptr, ptr %130, align 8
  %132 = getelementptr inbounds nuw i8, ptr %117, i64 32
  %133 = load i32, ptr %132, align 8
  %134 = sext i32 %133 to i64
  %135 = getelementptr inbounds %struct.Formula, ptr %131, i64 %134
  %136 = getelementptr inbounds %struct.Tensor, ptr %1, i64 %128, i32 5
  %137 = load ptr, ptr %136, align 8
  %138 = getelementptr inbounds i64, ptr %137, i64 %134
  %139 = load i64, ptr %138, align 8
  %140 = getelementptr inbounds nuw i8, ptr %117, i64 8
  %141 = load i64, ptr %140, align 8
  %142 = getelementptr inbounds nuw i8, ptr %117, i64 16
  %143 = load i64, ptr %142, align 8
  %144 = getelementptr inbounds nuw i8, ptr %117, i64 24
  %145 = load i32, ptr %144, align 8
  %146 = sext i32 %145 to i64
  %147 = getelementptr inbounds i64, ptr %107, i64 %146
  %148 = load i32, ptr %135, align 8
  %149 = icmp eq i32 %148, 1
  br i1 %149, label %150, label %154

150:                                              ; preds = %126
  store i64 %139, ptr %147, align 8
  %151 = icmp sle i64 %141, %139
  %152 = icmp sle i64 %139, %143
  %153 = select i1 %151, i1 %152, i1 false
  br i1 %153, label %194, label %180

154:                                              ; preds = %126
  store i64 %143, ptr %147, align 8
  %155 = tail call fastcc i64 @evaluate(ptr noundef nonnull readonly %135, ptr noundef %107) #21
  store i64 %141, ptr %147, align 8
  %156 = tail call fastcc i64 @evaluate(ptr noundef nonnull readonly %135, ptr noundef %107) #21
  %157 = icmp sgt i64 %156, %155
  %158 = icmp slt i64 %141, %143
  br i1 %158, label %159, label %176

159:                                              ; preds = %154, %172
  %160 = phi i64 [ %174, %172 ], [ %141, %154 ]
  %161 = phi i64 [ %173, %172 ], [ %143, %154 ]
  %162 = sub nsw i64 %161, %160
  %163 = sdiv i64 %162, 2
  %164 = add nsw i64 %163, %160
  store i64 %164, ptr %147, align 8
  %165 = tail call fastcc i64 @evaluate(ptr noundef nonnull readonly %135, ptr noundef nonnull %107) #21
  br i1 %157, label %168, label %166

166:                                              ; preds = %159
  %167 = icmp slt i64 %165, %139
  br i1 %167, label %170, label %172

168:                                              ; preds = %159
  %169 = icmp sgt i64 %165, %139
  br i1 %169, label %170, label %172

170:                                              ; preds = %168, %166
  %171 = add nsw i64 %164, 1
  br label %172

172:                                              ; preds = %170, %168, %166
  %173 = phi i64 [ %161, %170 ], [ %164, %168 ], [ %164, %166 ]
  %174 = phi i64 [ %171, %170 ], [ %160, %168 ], [ %160, %166 ]
  %175 = icmp slt i64 %174, %173
  br i1 %175, label %159, label %176, !llvm.loop !10

176:                                              ; preds = %172, %154
  %177 = phi i64 [ %141, %154 ], [ %174, %172 ]
  store i64 %177, ptr %147, align 8
  %178 = tail call fastcc i64 @evaluate(ptr noundef nonnull readonly %135, ptr noundef nonnull %107) #21
  %179 = icmp eq i64 %178, %139
  br i1 %179, label %194, label %180

180:                                              ; preds = %176, %150
  %181 = trunc nuw nsw i64 %115 to i32
  %182 = icmp eq ptr %4, null
  br i1 %182, label %193, label %183

183:                                              ; preds = %180
  %184 = getelementptr inbounds nuw i8, ptr %117, i64 16
  %185 = getelementptr inbounds nuw i8, ptr %117, i64 8
  %186 = getelementptr inbounds nuw i8, ptr %117, i64 32
  %187 = load ptr, ptr %129, align 8
  %188 = load i32, ptr %186, align 8
  %189 = load ptr, ptr %117, align 8
  %190 = load i64, ptr %185, align 8
  %191 = load i64, ptr %184, align 8
  %192 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 256, ptr noundef nonnull @.str.15, ptr noundef %187, i64 noundef %139, i32 noundef %188, ptr noundef %189, i64 noundef %190, i64 noundef %191) #20
  br label %193

193:                                              ; preds = %183, %180
  tail call fastcc void @explain_sizes(ptr noundef readonly %6, i32 noundef %181, ptr noundef nonnull %135, ptr noundef nonnull %107, ptr noundef %4) #21
  br label %201

194:                                              ; preds = %176, %150
  %195 = add nuw nsw i64 %115, 1
  %196 = load i32, ptr %108, align 8
  %197 = sext i32 %196 to i64
  %198 = icmp slt i64 %195, %197
  br i1 %198, label %114, label %199, !llvm.loop !11

199:                                              ; preds = %194, %97, %99
  %200 = tail call fastcc i32 @check_data(ptr noundef %0, ptr noundef %1, i32 noundef %3, ptr noundef %4) #21
  br label %201

201:                                              ; preds = %121, %123, %193, %91, %88, %199, %28, %26, %11, %9
  %202 = phi i32 [ 5, %9 ], [ 5, %11 ], [ 4, %26 ], [ 4, %28 ], [ %200, %199 ], [ 4, %88 ], [ 4, %91 ], [ 4, %121 ], [ 4, %123 ], [ 4, %193 ]
  ret i32 %202
}

; Function Attrs: nounwind optsize uwtable
define internal fastcc range(i32 0, 256) i32 @run_and_report(ptr noundef nonnull %0, ptr noundef %1) unnamed_addr #0 {
  %3 = load ptr, ptr %0, align 8
  %4 = tail call i32 @tw_map_weights(ptr noundef %3, ptr noundef null, ptr noundef %1) #21
  %5 = icmp eq i32 %4, 0
  br i1 %5, label %6, label %10

6:                                                ; preds = %2
  %7 = load ptr, ptr %0, align 8
  %8 = tail call fastcc i32 @run_call(ptr noundef %0) #21
  %9 = tail call fastcc i32 @report(ptr noundef %7, i32 noundef %8, ptr noundef %1) #21
  br label %10

10:                                               ; preds = %2, %6
  %11 = phi i32 [ %9, %6 ], [ %4, %2 ]
  ret i32 %11
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn
declare void @llvm.stackrestore.p0(ptr) #10

; Function Attrs: nounwind optsize uwtable
define range(i32 0, 256) i32 @tw_call_sized(ptr noundef %0, ptr noundef %1, ptr nocapture noundef readonly %2, ptr noundef %3, ptr noundef %4) local_unnamed_addr #0 {
  %6 = alloca %struct.Call, align 8
  %7 = getelementptr inbounds nuw i8, ptr %0, i64 72
  %8 = load ptr, ptr %7, align 8
  %9 = getelementptr inbounds nuw i8, ptr %0, i64 64
  %10 = load i32, ptr %9, align 8
  %11 = sext i32 %10 to i64
  %12 = getelementptr inbounds %struct.Size, ptr %8, i64 %11
  %13 = icmp sgt i32 %10, 0
  br i1 %13, label %14, label %38

14:                                               ; preds = %5, %35
  %15 = phi ptr [ %36, %35 ], [ %8, %5 ]
  %16 = getelementptr inbounds nuw i8, ptr %15, i64 24
  %17 = load i32, ptr %16, align 8
  %18 = sext i32 %17 to i64
  %19 = getelementptr inbounds i64, ptr %3, i64 %18
  %20 = load i64, ptr %19, align 8
  %21 = getelementptr inbounds nuw i8, ptr %15, i64 8
  %22 = load i64, ptr %21, align 8
  %23 = icmp slt i64 %20, %22
  br i1 %23, label %28, label %24

24:                                               ; preds = %14
  %25 = getelementptr inbounds nuw i8, ptr %15, i64 16
  %26 = load i64, ptr %25, align 8
  %27 = icmp sgt i64 %20, %26
  br i1 %27, label %28, label %35

28:                                               ; preds = %24, %14
  %29 = icmp eq ptr %4, null
  br i1 %29, label %118, label %30

30:                                               ; preds = %28
  %31 = load ptr, ptr %15, align 8
  %32 = getelementptr inbounds nuw i8, ptr %15, i64 16
  %33 = load i64, ptr %32, align 8
  %34 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 256, ptr noundef nonnull @.str.22, ptr noundef %31, i64 noundef %20, ptr noundef %31, i64 noundef %22, i64 noundef %33) #20
  br label %118

35:                                               ; preds = %24
  %36 = getelementptr inbounds nuw i8, ptr %15, i64 40
  %37 = icmp ult ptr %36, %12
  br i1 %37, label %14, label %38, !llvm.loop !12

38:                                               ; preds = %35, %5
  %39 = getelementptr inbounds nuw i8, ptr %0, i64 48
  %40 = load i32, ptr %39, align 8
  %41 = icmp sgt i32 %40, 0
  br i1 %41, label %46, label %42

42:                                               ; preds = %38
  %43 = zext i32 %40 to i64
  %44 = tail call ptr @llvm.stacksave.p0()
  %45 = alloca %struct.Tensor, i64 %43, align 16
  br label %65

46:                                               ; preds = %38
  %47 = getelementptr inbounds nuw i8, ptr %0, i64 56
  %48 = load ptr, ptr %47, align 8
  %49 = zext nneg i32 %40 to i64
  br label %57

50:                                               ; preds = %57
  %51 = add nsw i32 %62, 1
  %52 = zext i32 %51 to i64
  %53 = tail call ptr @llvm.stacksave.p0()
  %54 = alloca i64, i64 %52, align 16
  %55 = alloca %struct.Tensor, i64 %49, align 16
  %56 = getelementptr inbounds nuw i8, ptr %0, i64 56
  br label %78

57:                                               ; preds = %46, %57
  %58 = phi i64 [ 0, %46 ], [ %63, %57 ]
  %59 = phi i32 [ 0, %46 ], [ %62, %57 ]
  %60 = getelementptr inbounds nuw %struct.Parameter, ptr %48, i64 %58, i32 2
  %61 = load i32, ptr %60, align 8
  %62 = add nsw i32 %61, %59
  %63 = add nuw nsw i64 %58, 1
  %64 = icmp eq i64 %63, %49
  br i1 %64, label %50, label %57, !llvm.loop !13

65:                                               ; preds = %99, %42
  %66 = phi ptr [ %45, %42 ], [ %55, %99 ]
  %67 = phi ptr [ %44, %42 ], [ %53, %99 ]
  %68 = add nsw i32 %40, 1
  %69 = zext i32 %68 to i64
  %70 = alloca ptr, i64 %69, align 16
  %71 = sext i32 %40 to i64
  %72 = getelementptr inbounds ptr, ptr %70, i64 %71
  store ptr %3, ptr %72, align 8
  call void @llvm.lifetime.start.p0(i64 32, ptr nonnull %6) #17
  store ptr %0, ptr %6, align 8
  %73 = getelementptr inbounds nuw i8, ptr %6, i64 8
  store ptr %70, ptr %73, align 8
  %74 = getelementptr inbounds nuw i8, ptr %6, i64 16
  store ptr %1, ptr %74, align 8
  %75 = getelementptr inbounds nuw i8, ptr %6, i64 24
  store ptr null, ptr %75, align 8
  %76 = call fastcc i32 @check_call(ptr noundef %6, ptr noundef nonnull %66, i32 noundef %40, i32 noundef 1, ptr noundef %4) #21
  %77 = icmp eq i32 %76, 0
  br i1 %77, label %114, label %116

78:                                               ; preds = %50, %99
  %79 = phi i64 [ 0, %50 ], [ %101, %99 ]
  %80 = phi ptr [ %54, %50 ], [ %100, %99 ]
  %81 = load ptr, ptr %56, align 8
  %82 = getelementptr inbounds nuw %struct.Parameter, ptr %81, i64 %79
  %83 = getelementptr inbounds nuw %struct.Tensor, ptr %55, i64 %79
  %84 = getelementptr inbounds nuw ptr, ptr %2, i64 %79
  %85 = load ptr, ptr %84, align 8
  %86 = getelementptr inbounds nuw i8, ptr %82, i64 16
  %87 = load i32, ptr %86, align 8
  %88 = getelementptr inbounds nuw i8, ptr %82, i64 20
  %89 = load i32, ptr %88, align 4
  store ptr %85, ptr %83, align 16
  %90 = getelementptr inbounds nuw i8, ptr %83, i64 8
  store i32 1, ptr %90, align 8
  %91 = getelementptr inbounds nuw i8, ptr %83, i64 12
  store i32 0, ptr %91, align 4
  %92 = getelementptr inbounds nuw i8, ptr %83, i64 16
  store i32 %87, ptr %92, align 16
  %93 = getelementptr inbounds nuw i8, ptr %83, i64 20
  store i32 %89, ptr %93, align 4
  %94 = getelementptr inbounds nuw i8, ptr %83, i64 24
  store ptr %80, ptr %94, align 8
  %95 = getelementptr inbounds nuw i8, ptr %83, i64 32
  %96 = icmp sgt i32 %87, 0
  call void @llvm.memset.p0.i64(ptr noundef nonnull align 16 dereferenceable(16) %95, i8 0, i64 16, i1 false)
  br i1 %96, label %97, label %99

97:                                               ; preds = %78
  %98 = getelementptr inbounds nuw i8, ptr %82, i64 8
  br label %103

99:                                               ; preds = %103, %78
  %100 = phi ptr [ %80, %78 ], [ %109, %103 ]
  %101 = add nuw nsw i64 %79, 1
  %102 = icmp eq i64 %101, %49
  br i1 %102, label %65, label %78, !llvm.loop !14

103:                                              ; preds = %97, %103
  %104 = phi i64 [ 0, %97 ], [ %110, %103 ]
  %105 = phi ptr [ %80, %97 ], [ %109, %103 ]
  %106 = load ptr, ptr %98, align 8
  %107 = getelementptr inbounds nuw %struct.Formula, ptr %106, i64 %104
  %108 = call fastcc i64 @evaluate(ptr noundef %107, ptr noundef %3) #21
  %109 = getelementptr inbounds nuw i8, ptr %105, i64 8
  store i64 %108, ptr %105, align 8
  %110 = add nuw nsw i64 %104, 1
  %111 = load i32, ptr %86, align 8
  %112 = sext i32 %111 to i64
  %113 = icmp slt i64 %110, %112
  br i1 %113, label %103, label %99, !llvm.loop !15

114:                                              ; preds = %65
  %115 = call fastcc i32 @run_and_report(ptr noundef %6, ptr noundef %4) #21
  br label %116

116:                                              ; preds = %65, %114
  %117 = phi i32 [ %115, %114 ], [ %76, %65 ]
  call void @llvm.lifetime.end.p0(i64 32, ptr nonnull %6) #17
  call void @llvm.stackrestore.p0(ptr %67)
  br label %118

118:                                              ; preds = %30, %28, %116
  %119 = phi i32 [ %117, %116 ], [ 4, %28 ], [ 4, %30 ]
  ret i32 %119
}

; Function Attrs: nofree nosync nounwind optsize memory(read, inaccessiblemem: none) uwtable
define internal fastcc i64 @evaluate(ptr nocapture noundef readonly %0, ptr noundef %1) unnamed_addr #11 {
  %3 = load i32, ptr %0, align 8
  switch i32 %3, label %12 [
    i32 0, label %4
    i32 1, label %7
  ]

4:                                                ; preds = %2
  %5 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %6 = load i64, ptr %5, align 8
  br label %49

7:                                                ; preds = %2
  %8 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %9 = load i64, ptr %8, align 8
  %10 = getelementptr inbounds i64, ptr %1, i64 %9
  %11 = load i64, ptr %10, align 8
  br label %49

12:                                               ; preds = %2
  %13 = getelementptr inbounds nuw i8, ptr %0, i64 16
  %14 = load ptr, ptr %13, align 8
  %15 = tail call fastcc i64 @evaluate(ptr noundef %14, ptr noundef %1) #21
  %16 = getelementptr inbounds nuw i8, ptr %0, i64 24
  %17 = load ptr, ptr %16, align 8
  %18 = tail call fastcc i64 @evaluate(ptr noundef %17, ptr noundef %1) #21
  switch i32 %3, label %35 [
    i32 2, label %19
    i32 3, label %21
    i32 4, label %23
    i32 7, label %25
    i32 8, label %27
    i32 9, label %29
    i32 10, label %32
  ]

19:                                               ; preds = %12
  %20 = add nsw i64 %18, %15
  br label %49

21:                                               ; preds = %12
  %22 = sub nsw i64 %15, %18
  br label %49

23:                                               ; preds = %12
  %24 = mul nsw i64 %18, %15
  br label %49

25:                                               ; preds = %12
  %26 = tail call i64 @llvm.smin.i64(i64 %15, i64 %18)
  br label %49

27:                                               ; preds = %12
  %28 = tail call i64 @llvm.smax.i64(i64 %15, i64 %18)
  br label %49

29:                                               ; preds = %12
  %30 = icmp sle i64 %15, %18
  %31 = zext i1 %30 to i64
  br label %49

32:                                               ; preds = %12
  %33 = icmp eq i64 %15, %18
  %34 = zext i1 %33 to i64
  br label %49

35:                                               ; preds = %12
  %36 = icmp eq i64 %18, 0
  br i1 %36, label %49, label %37

37:                                               ; preds = %35
  %38 = sdiv i64 %15, %18
  %39 = srem i64 %15, %18
  %40 = icmp eq i64 %39, 0
  %41 = xor i64 %18, %15
  %42 = ashr i64 %41, 63
  %43 = select i1 %40, i64 0, i64 %42
  %44 = add i64 %43, %38
  %45 = icmp eq i32 %3, 5
  %46 = mul nsw i64 %44, %18
  %47 = sub nsw i64 %15, %46
  %48 = select i1 %45, i64 %44, i64 %47
  br label %49

49:                                               ; preds = %19, %21, %23, %25, %27, %29, %32, %37, %35, %7, %4
  %50 = phi i64 [ %6, %4 ], [ %11, %7 ], [ %48, %37 ], [ %34, %32 ], [ %31, %29 ], [ %28, %27 ], [ %26, %25 ], [ %24, %23 ], [ %22, %21 ], [ %20, %19 ], [ 0, %35 ]
  ret i64 %50
}

; Function Attrs: nounwind optsize uwtable
define range(i32 0, 256) i32 @tw_bind(ptr noundef %0, ptr nocapture noundef writeonly initializes((0, 8)) %1, ptr noundef %2, i32 noundef %3, ptr noundef %4) local_unnamed_addr #0 {
  %6 = alloca %struct.Call, align 8
  %7 = getelementptr inbounds nuw i8, ptr %0, i64 48
  %8 = load i32, ptr %7, align 8
  %9 = add nsw i32 %8, 1
  %10 = zext i32 %9 to i64
  %11 = alloca ptr, i64 %10, align 16
  %12 = sext i32 %8 to i64
  %13 = getelementptr inbounds ptr, ptr %11, i64 %12
  store ptr null, ptr %13, align 8
  call void @llvm.lifetime.start.p0(i64 32, ptr nonnull %6) #17
  store ptr %0, ptr %6, align 8
  %14 = getelementptr inbounds nuw i8, ptr %6, i64 8
  store ptr %11, ptr %14, align 8
  %15 = getelementptr inbounds nuw i8, ptr %6, i64 16
  call void @llvm.memset.p0.i64(ptr noundef nonnull align 8 dereferenceable(16) %15, i8 0, i64 16, i1 false)
  store ptr null, ptr %1, align 8
  %16 = call fastcc i32 @check_call(ptr noundef %6, ptr noundef %2, i32 noundef %3, i32 noundef 2, ptr noundef %4) #21
  %17 = icmp eq i32 %16, 0
  br i1 %17, label %18, label %21

18:                                               ; preds = %5
  %19 = call i32 @pack_constants(ptr noundef nonnull %0, ptr noundef nonnull %11, ptr noundef nonnull %1) #21
  %20 = call fastcc i32 @report(ptr noundef nonnull %0, i32 noundef %19, ptr noundef %4) #21
  br label %21

21:                                               ; preds = %5, %18
  %22 = phi i32 [ %20, %18 ], [ %16, %5 ]
  call void @llvm.lifetime.end.p0(i64 32, ptr nonnull %6) #17
  ret i32 %22
}

; Function Attrs: nofree nounwind optsize uwtable
define internal fastcc noundef range(i32 0, 256) i32 @report(ptr nocapture noundef readonly %0, i32 noundef %1, ptr noundef writeonly %2) unnamed_addr #12 {
  %4 = lshr i32 %1, 8
  %5 = and i32 %1, 255
  %6 = icmp ult i32 %1, 256
  br i1 %6, label %28, label %7

7:                                                ; preds = %3
  %8 = icmp eq ptr %2, null
  br i1 %8, label %43, label %9

9:                                                ; preds = %7
  %10 = trunc i32 %1 to i8
  %11 = add i8 %10, -1
  %12 = icmp ult i8 %11, 6
  br i1 %12, label %13, label %17

13:                                               ; preds = %9
  %14 = zext nneg i8 %11 to i64
  %15 = getelementptr inbounds nuw [6 x ptr], ptr @switch.table.report.33, i64 0, i64 %14
  %16 = load ptr, ptr %15, align 8
  br label %17

17:                                               ; preds = %9, %13
  %18 = phi ptr [ %16, %13 ], [ @.str.27, %9 ]
  %19 = getelementptr inbounds nuw i8, ptr %0, i64 152
  %20 = load ptr, ptr %19, align 8
  %21 = getelementptr inbounds nuw i8, ptr %20, i64 8
  %22 = load ptr, ptr %21, align 8
  %23 = zext nneg i32 %4 to i64
  %24 = getelementptr %struct.Step, ptr %22, i64 %23
  %25 = getelementptr i8, ptr %24, i64 -40
  %26 = load ptr, ptr %25, align 8
  %27 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %2, i64 noundef 256, ptr noundef nonnull @.str.23, ptr noundef nonnull %18, ptr noundef %26) #20
  br label %43

28:                                               ; preds = %3
  %29 = icmp eq i32 %5, 0
  %30 = icmp eq ptr %2, null
  %31 = or i1 %29, %30
  br i1 %31, label %43, label %32

32:                                               ; preds = %28
  %33 = trunc nuw i32 %1 to i8
  %34 = add i8 %33, -1
  %35 = icmp ult i8 %34, 6
  br i1 %35, label %36, label %40

36:                                               ; preds = %32
  %37 = zext nneg i8 %34 to i64
  %38 = getelementptr inbounds nuw [6 x ptr], ptr @switch.table.report.33, i64 0, i64 %37
  %39 = load ptr, ptr %38, align 8
  br label %40

40:                                               ; preds = %32, %36
  %41 = phi ptr [ %39, %36 ], [ @.str.27, %32 ]
  %42 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %2, i64 noundef 256, ptr noundef nonnull @.str, ptr noundef nonnull %41) #20
  br label %43

43:                                               ; preds = %28, %40, %17, %7
  ret i32 %5
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @pack_constants(ptr nocapture noundef %0, ptr nocapture noundef readonly %1, ptr nocapture noundef writeonly %2) #0 {
  %4 = getelementptr inbounds nuw i8, ptr %0, i64 32
  %5 = load i64, ptr %4, align 8
  %6 = tail call fastcc ptr @allocate(i64 noundef %5, i32 noundef 0) #21
  %7 = icmp eq ptr %6, null
  br i1 %7, label %12, label %8

8:                                                ; preds = %3
  %9 = tail call i32 @pack_into(ptr noundef nonnull %0, ptr noundef %1, ptr noundef nonnull %6) #21
  %10 = icmp eq i32 %9, 0
  br i1 %10, label %11, label %12

11:                                               ; preds = %8
  store ptr %6, ptr %2, align 8
  br label %14

12:                                               ; preds = %3, %8
  %13 = phi i32 [ %9, %8 ], [ 6, %3 ]
  tail call void @tilewright_free(ptr noundef %6) #21
  br label %14

14:                                               ; preds = %12, %11
  %15 = phi i32 [ %13, %12 ], [ 0, %11 ]
  ret i32 %15
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @call_with_arrays(ptr nocapture noundef readonly %0, ptr noundef %1) #0 {
  %3 = alloca %struct.Call, align 8
  %4 = load ptr, ptr %0, align 8
  %5 = getelementptr inbounds nuw i8, ptr %4, i64 48
  %6 = load i32, ptr %5, align 8
  %7 = getelementptr inbounds nuw i8, ptr %0, i64 40
  %8 = load ptr, ptr %7, align 8
  %9 = tail call i64 %8(ptr noundef %1) #20
  %10 = sext i32 %6 to i64
  %11 = icmp eq i64 %9, %10
  br i1 %11, label %12, label %106

12:                                               ; preds = %2
  %13 = zext i32 %6 to i64
  %14 = tail call ptr @llvm.stacksave.p0()
  %15 = alloca %struct.Tensor, i64 %13, align 16
  %16 = icmp sgt i32 %6, 0
  br i1 %16, label %19, label %17

17:                                               ; preds = %12
  %18 = load ptr, ptr %0, align 8
  br label %77

19:                                               ; preds = %12
  %20 = getelementptr inbounds nuw i8, ptr %0, i64 48
  %21 = getelementptr inbounds nuw i8, ptr %0, i64 32
  %22 = getelementptr inbounds nuw i8, ptr %0, i64 24
  %23 = getelementptr inbounds nuw i8, ptr %0, i64 16
  br label %24

24:                                               ; preds = %19, %61
  %25 = phi i64 [ 0, %19 ], [ %75, %61 ]
  %26 = load ptr, ptr %20, align 8
  %27 = tail call ptr %26(ptr noundef %1, i64 noundef %25) #20
  %28 = getelementptr inbounds nuw %struct.Tensor, ptr %15, i64 %25
  %29 = load i64, ptr %21, align 8
  %30 = getelementptr inbounds i8, ptr %27, i64 %29
  %31 = getelementptr inbounds i8, ptr %30, i64 -8
  %32 = load ptr, ptr %31, align 8
  %33 = load ptr, ptr %22, align 8
  %34 = icmp eq ptr %32, %33
  br i1 %34, label %35, label %104

35:                                               ; preds = %24
  %36 = load ptr, ptr %0, align 8
  %37 = getelementptr inbounds nuw i8, ptr %36, i64 56
  %38 = load ptr, ptr %37, align 8
  %39 = getelementptr inbounds nuw %struct.Parameter, ptr %38, i64 %25
  %40 = getelementptr inbounds nuw i8, ptr %30, i64 40
  %41 = load ptr, ptr %40, align 8
  %42 = getelementptr inbounds i8, ptr %41, i64 %29
  %43 = getelementptr inbounds nuw i8, ptr %39, i64 24
  %44 = load i32, ptr %43, align 8
  %45 = icmp eq i32 %44, 2
  %46 = getelementptr inbounds nuw i8, ptr %30, i64 48
  %47 = load i32, ptr %46, align 8
  %48 = select i1 %45, i32 -1026, i32 -2
  %49 = or i32 %48, %47
  %50 = icmp eq i32 %49, -1
  br i1 %50, label %51, label %104

51:                                               ; preds = %35
  %52 = load ptr, ptr %42, align 8
  %53 = load ptr, ptr %23, align 8
  %54 = getelementptr inbounds nuw ptr, ptr %53, i64 %25
  %55 = load ptr, ptr %54, align 8
  %56 = icmp eq ptr %52, %55
  br i1 %56, label %57, label %104

57:                                               ; preds = %51
  %58 = getelementptr inbounds nuw i8, ptr %42, i64 10
  %59 = load i8, ptr %58, align 2
  %60 = icmp eq i8 %59, 62
  br i1 %60, label %104, label %61

61:                                               ; preds = %57
  %62 = load ptr, ptr %30, align 8
  %63 = getelementptr inbounds nuw i8, ptr %30, i64 8
  %64 = load i32, ptr %63, align 8
  %65 = getelementptr inbounds nuw i8, ptr %39, i64 20
  %66 = load i32, ptr %65, align 4
  %67 = getelementptr inbounds nuw i8, ptr %30, i64 16
  %68 = load ptr, ptr %67, align 8
  store ptr %62, ptr %28, align 16
  %69 = getelementptr inbounds nuw i8, ptr %28, i64 8
  store i32 1, ptr %69, align 8
  %70 = getelementptr inbounds nuw i8, ptr %28, i64 12
  store i32 0, ptr %70, align 4
  %71 = getelementptr inbounds nuw i8, ptr %28, i64 16
  store i32 %64, ptr %71, align 16
  %72 = getelementptr inbounds nuw i8, ptr %28, i64 20
  store i32 %66, ptr %72, align 4
  %73 = getelementptr inbounds nuw i8, ptr %28, i64 24
  store ptr %68, ptr %73, align 8
  %74 = getelementptr inbounds nuw i8, ptr %28, i64 32
  call void @llvm.memset.p0.i64(ptr noundef nonnull align 16 dereferenceable(16) %74, i8 0, i64 16, i1 false)
  %75 = add nuw nsw i64 %25, 1
  %76 = icmp eq i64 %75, %13
  br i1 %76, label %77, label %24, !llvm.loop !16

77:                                               ; preds = %61, %17
  %78 = phi ptr [ %18, %17 ], [ %36, %61 ]
  %79 = getelementptr inbounds nuw i8, ptr %78, i64 64
  %80 = load i32, ptr %79, align 8
  %81 = add nsw i32 %80, 1
  %82 = zext i32 %81 to i64
  %83 = alloca i64, i64 %82, align 16
  %84 = add nsw i32 %6, 1
  %85 = zext i32 %84 to i64
  %86 = alloca ptr, i64 %85, align 16
  %87 = getelementptr inbounds ptr, ptr %86, i64 %9
  store ptr %83, ptr %87, align 8
  call void @llvm.lifetime.start.p0(i64 32, ptr nonnull %3) #17
  store ptr %78, ptr %3, align 8
  %88 = getelementptr inbounds nuw i8, ptr %3, i64 8
  store ptr %86, ptr %88, align 8
  %89 = getelementptr inbounds nuw i8, ptr %3, i64 16
  %90 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %91 = load ptr, ptr %90, align 8
  store ptr %91, ptr %89, align 8
  %92 = getelementptr inbounds nuw i8, ptr %3, i64 24
  store ptr null, ptr %92, align 8
  %93 = call fastcc i32 @check_call(ptr noundef %3, ptr noundef nonnull %15, i32 noundef %6, i32 noundef 0, ptr noundef null) #21
  %94 = icmp eq i32 %93, 0
  br i1 %94, label %95, label %102

95:                                               ; preds = %77
  %96 = getelementptr inbounds nuw i8, ptr %0, i64 56
  %97 = load ptr, ptr %96, align 8
  %98 = call ptr %97() #20
  %99 = call fastcc i32 @run_call(ptr noundef %3) #21
  %100 = getelementptr inbounds nuw i8, ptr %0, i64 64
  %101 = load ptr, ptr %100, align 8
  call void %101(ptr noundef %98) #20
  br label %102

102:                                              ; preds = %77, %95
  %103 = phi i32 [ %99, %95 ], [ 4, %77 ]
  call void @llvm.lifetime.end.p0(i64 32, ptr nonnull %3) #17
  br label %104

104:                                              ; preds = %57, %51, %35, %24, %102
  %105 = phi i32 [ %103, %102 ], [ 4, %24 ], [ 4, %35 ], [ 4, %51 ], [ 4, %57 ]
  call void @llvm.stackrestore.p0(ptr %14)
  br label %106

106:                                              ; preds = %2, %104
  %107 = phi i32 [ %105, %104 ], [ 4, %2 ]
  ret i32 %107
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @time_runs(ptr noundef %0, ptr noundef %1, ptr noundef %2, i64 noundef %3, ptr nocapture noundef writeonly %4) #0 {
  %6 = alloca %struct.timespec, align 8
  %7 = alloca %struct.timespec, align 8
  %8 = alloca %struct.Call, align 8
  call void @llvm.lifetime.start.p0(i64 32, ptr nonnull %8) #17
  store ptr %0, ptr %8, align 8
  %9 = getelementptr inbounds nuw i8, ptr %8, i64 8
  store ptr %1, ptr %9, align 8
  %10 = getelementptr inbounds nuw i8, ptr %8, i64 16
  store ptr %2, ptr %10, align 8
  %11 = getelementptr inbounds nuw i8, ptr %8, i64 24
  store ptr null, ptr %11, align 8
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %7) #17
  %12 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %7) #20
  %13 = load i64, ptr %7, align 8
  %14 = getelementptr inbounds nuw i8, ptr %7, i64 8
  %15 = load i64, ptr %14, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %7) #17
  br label %16

16:                                               ; preds = %16, %5
  %17 = phi i64 [ %3, %5 ], [ %20, %16 ]
  %18 = call fastcc i32 @run_call(ptr noundef %8) #21
  %19 = icmp eq i32 %18, 0
  %20 = add nsw i64 %17, -1
  %21 = icmp sgt i64 %17, 1
  %22 = select i1 %19, i1 %21, i1 false
  br i1 %22, label %16, label %23, !llvm.loop !17

23:                                               ; preds = %16
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %6) #17
  %24 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %6) #20
  %25 = load i64, ptr %6, align 8
  %26 = getelementptr inbounds nuw i8, ptr %6, i64 8
  %27 = load i64, ptr %26, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %6) #17
  %28 = sub i64 %25, %13
  %29 = mul i64 %28, 1000000000
  %30 = sub i64 %27, %15
  %31 = add i64 %30, %29
  store i64 %31, ptr %4, align 8
  call void @llvm.lifetime.end.p0(i64 32, ptr nonnull %8) #17
  ret i32 %18
}

; Function Attrs: nounwind optsize uwtable
define internal ptr @missing_feature(ptr nocapture noundef %0) #0 {
  %2 = alloca [4 x i32], align 16
  %3 = alloca [4 x i32], align 16
  %4 = alloca [4 x i32], align 16
  %5 = getelementptr inbounds nuw i8, ptr %0, i64 80
  %6 = load atomic i64, ptr %5 monotonic, align 8
  %7 = inttoptr i64 %6 to ptr
  %8 = icmp eq i64 %6, 0
  br i1 %8, label %56, label %9

9:                                                ; preds = %1
  %10 = load ptr, ptr %7, align 8
  %11 = icmp eq ptr %10, null
  br i1 %11, label %55, label %12

12:                                               ; preds = %9
  %13 = getelementptr inbounds nuw i8, ptr %3, i64 8
  br label %14

14:                                               ; preds = %12, %51
  %15 = phi ptr [ %7, %12 ], [ %52, %51 ]
  %16 = getelementptr inbounds nuw i8, ptr %15, i64 8
  %17 = load i32, ptr %16, align 8
  %18 = and i32 %17, -2147483648
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %4) #17
  call void @tw_cpuid(i32 noundef %18, i32 noundef 0, ptr noundef nonnull %4) #20
  %19 = load i32, ptr %4, align 16
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %4) #17
  %20 = icmp ugt i32 %17, %19
  br i1 %20, label %42, label %21

21:                                               ; preds = %14
  %22 = getelementptr inbounds nuw i8, ptr %15, i64 24
  %23 = load i32, ptr %22, align 8
  %24 = icmp eq i32 %23, 0
  br i1 %24, label %33, label %25

25:                                               ; preds = %21
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %3) #17
  call void @tw_cpuid(i32 noundef 1, i32 noundef 0, ptr noundef nonnull %3) #20
  %26 = load i32, ptr %13, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %3) #17
  %27 = and i32 %26, 134217728
  %28 = icmp eq i32 %27, 0
  br i1 %28, label %42, label %29

29:                                               ; preds = %25
  %30 = call i32 @tw_read_xcr0() #20
  %31 = and i32 %30, %23
  %32 = icmp eq i32 %31, %23
  br i1 %32, label %33, label %42

33:                                               ; preds = %29, %21
  %34 = load i32, ptr %16, align 8
  %35 = getelementptr inbounds nuw i8, ptr %15, i64 12
  %36 = load i32, ptr %35, align 4
  %37 = getelementptr inbounds nuw i8, ptr %15, i64 16
  %38 = load i32, ptr %37, align 8
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %2) #17
  call void @tw_cpuid(i32 noundef %34, i32 noundef %36, ptr noundef nonnull %2) #20
  %39 = zext i32 %38 to i64
  %40 = getelementptr inbounds nuw [4 x i32], ptr %2, i64 0, i64 %39
  %41 = load i32, ptr %40, align 4
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %2) #17
  br label %42

42:                                               ; preds = %14, %25, %29, %33
  %43 = phi i32 [ %41, %33 ], [ 0, %14 ], [ 0, %29 ], [ 0, %25 ]
  %44 = getelementptr inbounds nuw i8, ptr %15, i64 20
  %45 = load i32, ptr %44, align 4
  %46 = shl nuw i32 1, %45
  %47 = and i32 %46, %43
  %48 = icmp eq i32 %47, 0
  br i1 %48, label %49, label %51

49:                                               ; preds = %42
  %50 = load ptr, ptr %15, align 8
  br label %56

51:                                               ; preds = %42
  %52 = getelementptr inbounds nuw i8, ptr %15, i64 32
  %53 = load ptr, ptr %52, align 8
  %54 = icmp eq ptr %53, null
  br i1 %54, label %55, label %14, !llvm.loop !18

55:                                               ; preds = %51, %9
  store atomic i64 0, ptr %5 monotonic, align 8
  br label %56

56:                                               ; preds = %1, %55, %49
  %57 = phi ptr [ %50, %49 ], [ null, %55 ], [ null, %1 ]
  ret ptr %57
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @run_on_own_pool(ptr noundef %0, ptr noundef %1, i64 noundef %2, i32 noundef %3) #0 {
  %5 = alloca %union.pthread_attr_t, align 8
  %6 = alloca %struct.timespec, align 8
  %7 = alloca %struct.timespec, align 8
  %8 = alloca %struct.Region, align 8
  %9 = alloca %struct.timespec, align 8
  %10 = alloca [256 x i8], align 16
  %11 = alloca %struct.timespec, align 8
  %12 = alloca %struct.Loop, align 8
  %13 = icmp eq ptr %0, null
  br i1 %13, label %14, label %16

14:                                               ; preds = %4
  %15 = atomicrmw add ptr @running_plans, i32 %3 monotonic, align 128
  br label %16

16:                                               ; preds = %14, %4
  call void @llvm.lifetime.start.p0(i64 24, ptr nonnull %12) #17
  store ptr %0, ptr %12, align 8
  %17 = getelementptr inbounds nuw i8, ptr %12, i64 8
  store ptr %1, ptr %17, align 8
  %18 = getelementptr inbounds nuw i8, ptr %12, i64 16
  store i64 %2, ptr %18, align 8
  %19 = sext i32 %3 to i64
  %20 = tail call noundef i64 @llvm.smin.i64(i64 %19, i64 %2)
  %21 = tail call noundef i64 @llvm.smin.i64(i64 %20, i64 1024)
  %22 = icmp slt i64 %20, 2
  br i1 %22, label %30, label %23

23:                                               ; preds = %16
  %24 = atomicrmw xchg ptr @pool_locked, i8 1 acquire, align 128
  %25 = trunc i8 %24 to i1
  br i1 %25, label %26, label %42

26:                                               ; preds = %23
  %27 = load i64, ptr %18, align 8
  %28 = load ptr, ptr %12, align 8
  %29 = load ptr, ptr %17, align 8
  br label %30

30:                                               ; preds = %26, %16
  %31 = phi ptr [ %29, %26 ], [ %1, %16 ]
  %32 = phi ptr [ %28, %26 ], [ %0, %16 ]
  %33 = phi i64 [ %27, %26 ], [ %2, %16 ]
  %34 = icmp sgt i64 %33, 0
  br i1 %34, label %35, label %208

35:                                               ; preds = %30, %35
  %36 = phi i64 [ %40, %35 ], [ 0, %30 ]
  %37 = phi i32 [ %39, %35 ], [ 0, %30 ]
  %38 = tail call i32 %32(ptr noundef %31, i64 noundef %36, i32 noundef 0) #20
  %39 = or i32 %38, %37
  %40 = add nuw nsw i64 %36, 1
  %41 = icmp eq i64 %40, %33
  br i1 %41, label %208, label %35, !llvm.loop !19

42:                                               ; preds = %23
  %43 = trunc nuw i64 %21 to i32
  %44 = load i1, ptr @fork_handler_installed, align 1
  br i1 %44, label %47, label %45

45:                                               ; preds = %42
  %46 = tail call i32 @pthread_atfork(ptr noundef null, ptr noundef null, ptr noundef nonnull @reset_after_fork) #20
  store i1 true, ptr @fork_handler_installed, align 1
  br label %47

47:                                               ; preds = %45, %42
  %48 = load i32, ptr @openmp.0, align 8
  %49 = icmp eq i32 %48, 0
  br i1 %49, label %50, label %112

50:                                               ; preds = %47
  %51 = load i32, ptr @worker_count, align 4
  %52 = icmp sgt i32 %51, 0
  br i1 %52, label %53, label %56

53:                                               ; preds = %50
  %54 = load atomic i8, ptr getelementptr inbounds nuw (i8, ptr @workers, i64 128) monotonic, align 128
  %55 = trunc i8 %54 to i1
  br i1 %55, label %56, label %110

56:                                               ; preds = %53, %50
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %11) #17
  %57 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %11) #20
  %58 = load i64, ptr %11, align 8
  %59 = mul nsw i64 %58, 1000000000
  %60 = getelementptr inbounds nuw i8, ptr %11, i64 8
  %61 = load i64, ptr %60, align 8
  %62 = add nsw i64 %59, %61
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %11) #17
  %63 = load i64, ptr @openmp.1, align 8
  %64 = icmp slt i64 %62, %63
  br i1 %64, label %110, label %65

65:                                               ; preds = %56
  %66 = add nsw i64 %62, 20000000
  store i64 %66, ptr @openmp.1, align 8
  %67 = icmp eq ptr @dlsym, null
  br i1 %67, label %68, label %69

68:                                               ; preds = %65
  store ptr null, ptr @openmp.4, align 8
  br label %110

69:                                               ; preds = %65
  %70 = call ptr @dlsym(ptr noundef null, ptr noundef nonnull @.str.28) #20
  store ptr %70, ptr @openmp.4, align 8
  %71 = icmp eq ptr %70, null
  br i1 %71, label %110, label %72

72:                                               ; preds = %69
  %73 = call ptr @dlsym(ptr noundef null, ptr noundef nonnull @.str.29) #20
  store ptr %73, ptr @openmp.5, align 8
  %74 = call ptr @dlsym(ptr noundef null, ptr noundef nonnull @.str.30) #20
  store ptr %74, ptr @openmp.6, align 8
  %75 = call ptr @dlsym(ptr noundef null, ptr noundef nonnull @.str.31) #20
  store ptr %75, ptr @openmp.7, align 8
  %76 = load ptr, ptr @openmp.5, align 8
  %77 = icmp ne ptr %76, null
  %78 = load ptr, ptr @openmp.6, align 8
  %79 = icmp ne ptr %78, null
  %80 = select i1 %77, i1 %79, i1 false
  %81 = icmp ne ptr %75, null
  %82 = select i1 %80, i1 %81, i1 false
  br i1 %82, label %83, label %108

83:                                               ; preds = %72
  call void @llvm.lifetime.start.p0(i64 256, ptr nonnull %10) #17
  call void @llvm.memset.p0.i64(ptr noundef nonnull align 16 dereferenceable(256) %10, i8 0, i64 256, i1 false)
  %84 = call i32 (ptr, i32, ...) @open(ptr noundef nonnull @.str.32, i32 noundef 524288) #20
  %85 = icmp slt i32 %84, 0
  br i1 %85, label %101, label %86

86:                                               ; preds = %83
  %87 = call i64 @read(i32 noundef %84, ptr noundef nonnull %10, i64 noundef 255) #20
  %88 = call i32 @close(i32 noundef %84) #20
  %89 = call ptr @strrchr(ptr noundef nonnull dereferenceable(1) %10, i32 noundef 41) #22
  %90 = icmp eq ptr %89, null
  br i1 %90, label %101, label %92

91:                                               ; preds = %92
  br i1 %98, label %102, label %101

92:                                               ; preds = %86, %92
  %93 = phi i32 [ %97, %92 ], [ 2, %86 ]
  %94 = phi ptr [ %96, %92 ], [ %89, %86 ]
  %95 = getelementptr inbounds nuw i8, ptr %94, i64 1
  %96 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %95, i32 noundef 32) #22
  %97 = add nuw nsw i32 %93, 1
  %98 = icmp ne ptr %96, null
  %99 = icmp samesign ult i32 %93, 8
  %100 = select i1 %98, i1 %99, i1 false
  br i1 %100, label %92, label %91, !llvm.loop !20

101:                                              ; preds = %91, %86, %83
  call void @llvm.lifetime.end.p0(i64 256, ptr nonnull %10) #17
  br label %107

102:                                              ; preds = %91
  %103 = call i64 @strtoul(ptr nocapture noundef nonnull %96, ptr noundef null, i32 noundef 10) #20
  %104 = freeze i64 %103
  %105 = and i64 %104, 64
  %106 = icmp eq i64 %105, 0
  call void @llvm.lifetime.end.p0(i64 256, ptr nonnull %10) #17
  br i1 %106, label %108, label %107

107:                                              ; preds = %102, %101
  br label %108

108:                                              ; preds = %107, %102, %72
  %109 = phi i32 [ 2, %72 ], [ 2, %107 ], [ 1, %102 ]
  store i32 %109, ptr @openmp.0, align 8
  br label %112

110:                                              ; preds = %69, %68, %56, %53
  %111 = load i32, ptr @openmp.0, align 8
  br label %112

112:                                              ; preds = %110, %108, %47
  %113 = phi i32 [ %111, %110 ], [ %48, %47 ], [ %109, %108 ]
  %114 = icmp eq i32 %113, 1
  br i1 %114, label %115, label %176

115:                                              ; preds = %112
  %116 = load ptr, ptr @openmp.7, align 8
  %117 = call i32 %116() #20
  %118 = icmp eq i32 %117, 0
  br i1 %118, label %131, label %119

119:                                              ; preds = %115
  %120 = load i64, ptr %18, align 8
  %121 = load ptr, ptr %12, align 8
  %122 = load ptr, ptr %17, align 8
  %123 = icmp sgt i64 %120, 0
  br i1 %123, label %124, label %206

124:                                              ; preds = %119, %124
  %125 = phi i64 [ %129, %124 ], [ 0, %119 ]
  %126 = phi i32 [ %128, %124 ], [ 0, %119 ]
  %127 = call i32 %121(ptr noundef %122, i64 noundef %125, i32 noundef 0) #20
  %128 = or i32 %127, %126
  %129 = add nuw nsw i64 %125, 1
  %130 = icmp eq i64 %129, %120
  br i1 %130, label %206, label %124, !llvm.loop !19

131:                                              ; preds = %115
  %132 = load ptr, ptr @openmp.5, align 8
  %133 = call i32 %132() #20
  %134 = icmp slt i32 %133, %43
  br i1 %134, label %176, label %135

135:                                              ; preds = %131
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %9) #17
  %136 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %9) #20
  %137 = load i64, ptr %9, align 8
  %138 = mul nsw i64 %137, 1000000000
  %139 = getelementptr inbounds nuw i8, ptr %9, i64 8
  %140 = load i64, ptr %139, align 8
  %141 = add nsw i64 %138, %140
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %9) #17
  %142 = load i64, ptr @openmp.3, align 8
  %143 = icmp slt i64 %141, %142
  %144 = zext i1 %143 to i8
  store atomic i8 %144, ptr @workers_ran_last_loop monotonic, align 1
  br i1 %143, label %177, label %145

145:                                              ; preds = %135
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %8) #17
  store i32 %43, ptr %8, align 8
  %146 = getelementptr inbounds nuw i8, ptr %8, i64 4
  store i32 0, ptr %146, align 4
  %147 = getelementptr inbounds nuw i8, ptr %8, i64 8
  store i64 0, ptr %147, align 8
  call fastcc void @publish_job(ptr noundef nonnull @openmp_job, ptr noundef nonnull readonly %12, i32 noundef %43) #21
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %7) #17
  %148 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %7) #20
  %149 = load i64, ptr %7, align 8
  %150 = mul nsw i64 %149, 1000000000
  %151 = getelementptr inbounds nuw i8, ptr %7, i64 8
  %152 = load i64, ptr %151, align 8
  %153 = add nsw i64 %150, %152
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %7) #17
  %154 = load ptr, ptr @openmp.4, align 8
  call void %154(ptr noundef nonnull @openmp_thread_main, ptr noundef nonnull %8, i32 noundef 0, i32 noundef 0) #20
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %6) #17
  %155 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %6) #20
  %156 = load i64, ptr %6, align 8
  %157 = mul nsw i64 %156, 1000000000
  %158 = getelementptr inbounds nuw i8, ptr %6, i64 8
  %159 = load i64, ptr %158, align 8
  %160 = add nsw i64 %157, %159
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %6) #17
  %161 = load i64, ptr %147, align 8
  %162 = add i64 %153, %161
  %163 = sub i64 %160, %162
  %164 = icmp sgt i64 %163, 1000000
  br i1 %164, label %165, label %174

165:                                              ; preds = %145
  %166 = load i64, ptr @openmp.2, align 8
  %167 = sub nsw i64 %153, %166
  %168 = icmp slt i64 %167, 20000000
  br i1 %168, label %169, label %173

169:                                              ; preds = %165
  %170 = shl nsw i64 %163, 5
  %171 = call i64 @llvm.umin.i64(i64 %170, i64 250000000)
  %172 = add nsw i64 %171, %160
  store i64 %172, ptr @openmp.3, align 8
  br label %173

173:                                              ; preds = %169, %165
  store i64 %160, ptr @openmp.2, align 8
  br label %174

174:                                              ; preds = %173, %145
  %175 = load i32, ptr %146, align 4
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %8) #17
  br label %206

176:                                              ; preds = %131, %112
  store atomic i8 1, ptr @workers_ran_last_loop monotonic, align 1
  br label %177

177:                                              ; preds = %176, %135
  %178 = load i32, ptr @worker_count, align 4
  %179 = add nsw i32 %178, 1
  %180 = icmp slt i32 %179, %43
  br i1 %180, label %181, label %202

181:                                              ; preds = %177, %195
  %182 = phi i32 [ %197, %195 ], [ %179, %177 ]
  call void @llvm.lifetime.start.p0(i64 56, ptr nonnull %5) #17
  %183 = sext i32 %182 to i64
  %184 = getelementptr inbounds [1024 x %struct.Worker], ptr @workers, i64 0, i64 %183
  %185 = getelementptr inbounds nuw i8, ptr %184, i64 8
  %186 = call i32 @sem_init(ptr noundef nonnull %185, i32 noundef 0, i32 noundef 0) #20
  %187 = call i32 @pthread_attr_init(ptr noundef nonnull %5) #20
  %188 = call i32 @pthread_attr_setstacksize(ptr noundef nonnull %5, i64 noundef 8388608) #20
  %189 = getelementptr inbounds nuw i8, ptr %184, i64 40
  %190 = inttoptr i64 %183 to ptr
  %191 = call i32 @pthread_create(ptr noundef nonnull %189, ptr noundef nonnull %5, ptr noundef nonnull @worker_main, ptr noundef %190) #20
  %192 = call i32 @pthread_attr_destroy(ptr noundef nonnull %5) #20
  %193 = icmp eq i32 %191, 0
  call void @llvm.lifetime.end.p0(i64 56, ptr nonnull %5) #17
  %194 = load i32, ptr @worker_count, align 4
  br i1 %193, label %195, label %199

195:                                              ; preds = %181
  %196 = add nsw i32 %194, 1
  store i32 %196, ptr @worker_count, align 4
  %197 = add nsw i32 %194, 2
  %198 = icmp slt i32 %197, %43
  br i1 %198, label %181, label %199, !llvm.loop !21

199:                                              ; preds = %195, %181
  %200 = phi i32 [ %196, %195 ], [ %194, %181 ]
  %201 = add nsw i32 %200, 1
  br label %202

202:                                              ; preds = %199, %177
  %203 = phi i32 [ %201, %199 ], [ %179, %177 ]
  %204 = call i32 @llvm.smin.i32(i32 %43, i32 %203)
  call fastcc void @publish_job(ptr noundef nonnull @worker_job, ptr noundef nonnull readonly %12, i32 noundef %204) #21
  call fastcc void @wake_workers(i32 noundef %204) #21
  call fastcc void @work_on_job(ptr noundef nonnull @worker_job, i32 noundef 0, i32 noundef %204) #21
  %205 = call fastcc i32 @finish_job(ptr noundef nonnull @worker_job) #21
  br label %206

206:                                              ; preds = %124, %119, %174, %202
  %207 = phi i32 [ %175, %174 ], [ %205, %202 ], [ 0, %119 ], [ %128, %124 ]
  store atomic i8 0, ptr @pool_locked release, align 128
  br label %208

208:                                              ; preds = %35, %30, %206
  %209 = phi i32 [ %207, %206 ], [ 0, %30 ], [ %39, %35 ]
  call void @llvm.lifetime.end.p0(i64 24, ptr nonnull %12) #17
  ret i32 %209
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @pack_into(ptr nocapture noundef %0, ptr nocapture noundef readonly %1, ptr noundef %2) #0 {
  %4 = tail call fastcc ptr @acquire_workspace(ptr noundef %0) #21
  %5 = icmp eq ptr %4, null
  br i1 %5, label %52, label %6

6:                                                ; preds = %3
  %7 = getelementptr inbounds nuw i8, ptr %0, i64 48
  %8 = load i32, ptr %7, align 8
  %9 = add nsw i32 %8, 1
  %10 = zext i32 %9 to i64
  %11 = tail call ptr @llvm.stacksave.p0()
  %12 = alloca ptr, i64 %10, align 16
  %13 = load i32, ptr %7, align 8
  %14 = getelementptr inbounds nuw i8, ptr %0, i64 24
  %15 = load i64, ptr %14, align 8
  %16 = getelementptr inbounds i8, ptr %4, i64 %15
  %17 = getelementptr inbounds nuw i8, ptr %0, i64 32
  %18 = load i64, ptr %17, align 8
  %19 = getelementptr inbounds i8, ptr %16, i64 %18
  %20 = icmp sgt i32 %13, 0
  br i1 %20, label %21, label %32

21:                                               ; preds = %6
  %22 = zext nneg i32 %13 to i64
  br label %23

23:                                               ; preds = %23, %21
  %24 = phi i64 [ 0, %21 ], [ %30, %23 ]
  %25 = getelementptr inbounds nuw ptr, ptr %1, i64 %24
  %26 = load ptr, ptr %25, align 8
  %27 = icmp eq ptr %26, null
  %28 = select i1 %27, ptr %19, ptr %26
  %29 = getelementptr inbounds nuw ptr, ptr %12, i64 %24
  store ptr %28, ptr %29, align 8
  %30 = add nuw nsw i64 %24, 1
  %31 = icmp eq i64 %30, %22
  br i1 %31, label %32, label %23, !llvm.loop !22

32:                                               ; preds = %23, %6
  %33 = sext i32 %13 to i64
  %34 = getelementptr inbounds ptr, ptr %1, i64 %33
  %35 = load ptr, ptr %34, align 8
  %36 = getelementptr inbounds ptr, ptr %12, i64 %33
  store ptr %35, ptr %36, align 8
  %37 = getelementptr inbounds nuw i8, ptr %0, i64 16
  %38 = load ptr, ptr %37, align 8
  %39 = call i32 %38(ptr noundef nonnull %12, ptr noundef nonnull %4, ptr noundef %2) #20
  %40 = getelementptr inbounds nuw i8, ptr %0, i64 88
  %41 = ptrtoint ptr %4 to i64
  br label %45

42:                                               ; preds = %45
  %43 = add nuw nsw i64 %46, 1
  %44 = icmp eq i64 %43, 8
  br i1 %44, label %50, label %45, !llvm.loop !23

45:                                               ; preds = %42, %32
  %46 = phi i64 [ 0, %32 ], [ %43, %42 ]
  %47 = getelementptr inbounds nuw [8 x ptr], ptr %40, i64 0, i64 %46
  %48 = cmpxchg ptr %47, i64 0, i64 %41 release monotonic, align 8
  %49 = extractvalue { i64, i1 } %48, 1
  br i1 %49, label %51, label %42

50:                                               ; preds = %42
  call void @tilewright_free(ptr noundef nonnull %4) #21
  br label %51

51:                                               ; preds = %45, %50
  call void @llvm.stackrestore.p0(ptr %11)
  br label %52

52:                                               ; preds = %3, %51
  %53 = phi i32 [ %39, %51 ], [ 6, %3 ]
  ret i32 %53
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @time_steps(ptr noundef %0, ptr noundef %1, ptr noundef %2, ptr noundef %3) #0 {
  %5 = alloca %struct.Call, align 8
  store ptr %0, ptr %5, align 8
  %6 = getelementptr inbounds nuw i8, ptr %5, i64 8
  store ptr %1, ptr %6, align 8
  %7 = getelementptr inbounds nuw i8, ptr %5, i64 16
  store ptr %2, ptr %7, align 8
  %8 = getelementptr inbounds nuw i8, ptr %5, i64 24
  store ptr %3, ptr %8, align 8
  %9 = call fastcc i32 @run_call(ptr noundef %5) #21
  ret i32 %9
}

; Function Attrs: nounwind optsize uwtable
define internal fastcc void @wake_workers(i32 noundef %0) unnamed_addr #0 {
  fence seq_cst
  %2 = icmp sgt i32 %0, 1
  br i1 %2, label %3, label %5

3:                                                ; preds = %1
  %4 = zext nneg i32 %0 to i64
  br label %6

5:                                                ; preds = %17, %1
  ret void

6:                                                ; preds = %3, %17
  %7 = phi i64 [ 1, %3 ], [ %18, %17 ]
  %8 = getelementptr inbounds nuw [1024 x %struct.Worker], ptr @workers, i64 0, i64 %7
  %9 = load atomic i8, ptr %8 monotonic, align 128
  %10 = trunc i8 %9 to i1
  br i1 %10, label %11, label %17

11:                                               ; preds = %6
  %12 = atomicrmw xchg ptr %8, i8 0 monotonic, align 128
  %13 = trunc i8 %12 to i1
  br i1 %13, label %14, label %17

14:                                               ; preds = %11
  %15 = getelementptr inbounds nuw i8, ptr %8, i64 8
  %16 = tail call i32 @sem_post(ptr noundef nonnull %15) #20
  br label %17

17:                                               ; preds = %6, %11, %14
  %18 = add nuw nsw i64 %7, 1
  %19 = icmp eq i64 %18, %4
  br i1 %19, label %5, label %6, !llvm.loop !24
}

; Function Attrs: optsize
declare i32 @pthread_join(i64 noundef, ptr noundef) local_unnamed_addr #9

; Function Attrs: nounwind optsize
declare i32 @sem_post(ptr noundef) local_unnamed_addr #3

; Function Attrs: nofree nounwind optsize
declare noalias noundef ptr @fopen(ptr nocapture noundef readonly, ptr nocapture noundef readonly) local_unnamed_addr #6

; Function Attrs: optsize
declare i64 @getline(ptr noundef, ptr noundef, ptr noundef) local_unnamed_addr #9

; Function Attrs: mustprogress nofree nounwind optsize willreturn
declare i64 @strtoul(ptr noundef readonly, ptr nocapture noundef, i32 noundef) local_unnamed_addr #13

; Function Attrs: mustprogress nofree nounwind optsize willreturn memory(argmem: read)
declare ptr @strchr(ptr noundef, i32 noundef) local_unnamed_addr #5

; Function Attrs: mustprogress nofree nounwind optsize willreturn memory(argmem: read)
declare i64 @strcspn(ptr nocapture noundef, ptr nocapture noundef) local_unnamed_addr #5

; Function Attrs: mustprogress nounwind optsize willreturn allockind("free") memory(argmem: readwrite, inaccessiblemem: readwrite)
declare void @free(ptr allocptr nocapture noundef) local_unnamed_addr #14

; Function Attrs: nofree nounwind optsize
declare noundef i32 @fclose(ptr nocapture noundef) local_unnamed_addr #6

; Function Attrs: nofree optsize
declare noundef i64 @read(i32 noundef, ptr nocapture noundef, i64 noundef) local_unnamed_addr #7

; Function Attrs: nounwind optsize
declare i64 @lseek(i32 noundef, i64 noundef, i32 noundef) local_unnamed_addr #3

; Function Attrs: nounwind optsize
declare ptr @mmap(ptr noundef, i64 noundef, i32 noundef, i32 noundef, i32 noundef, i64 noundef) local_unnamed_addr #3

; Function Attrs: nofree nounwind optsize uwtable
define internal fastcc range(i32 0, 5) i32 @check_data(ptr nocapture noundef nonnull readonly %0, ptr nocapture noundef readonly %1, i32 noundef range(i32 0, 3) %2, ptr noundef %3) unnamed_addr #12 {
  %5 = load ptr, ptr %0, align 8
  %6 = getelementptr inbounds nuw i8, ptr %5, i64 48
  %7 = load i32, ptr %6, align 8
  %8 = zext i32 %7 to i64
  %9 = alloca i64, i64 %8, align 16
  %10 = icmp sgt i32 %7, 0
  br i1 %10, label %11, label %185

11:                                               ; preds = %4
  %12 = getelementptr inbounds nuw i8, ptr %5, i64 56
  %13 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %14 = icmp eq i32 %2, 2
  br label %15

15:                                               ; preds = %11, %180
  %16 = phi i64 [ 0, %11 ], [ %181, %180 ]
  %17 = load ptr, ptr %12, align 8
  %18 = getelementptr inbounds nuw %struct.Parameter, ptr %17, i64 %16
  %19 = load ptr, ptr %13, align 8
  %20 = getelementptr inbounds nuw ptr, ptr %19, i64 %16
  store ptr null, ptr %20, align 8
  %21 = getelementptr inbounds nuw i8, ptr %18, i64 16
  %22 = load i32, ptr %21, align 8
  br i1 %14, label %23, label %41

23:                                               ; preds = %15
  %24 = icmp sgt i32 %22, 0
  br i1 %24, label %25, label %37

25:                                               ; preds = %23
  %26 = getelementptr inbounds nuw i8, ptr %18, i64 8
  %27 = load ptr, ptr %26, align 8
  %28 = zext nneg i32 %22 to i64
  br label %32

29:                                               ; preds = %32
  %30 = add nuw nsw i64 %33, 1
  %31 = icmp eq i64 %30, %28
  br i1 %31, label %37, label %32, !llvm.loop !8

32:                                               ; preds = %29, %25
  %33 = phi i64 [ 0, %25 ], [ %30, %29 ]
  %34 = getelementptr inbounds nuw %struct.Formula, ptr %27, i64 %33
  %35 = load i32, ptr %34, align 8
  %36 = icmp eq i32 %35, 0
  br i1 %36, label %29, label %180

37:                                               ; preds = %29, %23
  %38 = getelementptr inbounds nuw i8, ptr %18, i64 24
  %39 = load i32, ptr %38, align 8
  %40 = icmp eq i32 %39, 1
  br i1 %40, label %41, label %180

41:                                               ; preds = %15, %37
  %42 = getelementptr inbounds nuw %struct.Tensor, ptr %1, i64 %16
  %43 = load ptr, ptr %13, align 8
  %44 = load ptr, ptr %0, align 8
  %45 = getelementptr inbounds nuw i8, ptr %44, i64 48
  %46 = load i32, ptr %45, align 8
  %47 = sext i32 %46 to i64
  %48 = getelementptr inbounds ptr, ptr %43, i64 %47
  %49 = load ptr, ptr %48, align 8
  %50 = icmp sgt i32 %22, 0
  br i1 %50, label %51, label %83

51:                                               ; preds = %41
  %52 = getelementptr inbounds nuw i8, ptr %18, i64 8
  %53 = load ptr, ptr %52, align 8
  %54 = getelementptr inbounds nuw i8, ptr %42, i64 24
  %55 = zext nneg i32 %22 to i64
  br label %56

56:                                               ; preds = %80, %51
  %57 = phi i64 [ 0, %51 ], [ %81, %80 ]
  %58 = getelementptr inbounds nuw %struct.Formula, ptr %53, i64 %57
  %59 = tail call fastcc i64 @evaluate(ptr noundef %58, ptr noundef %49) #21
  %60 = load ptr, ptr %54, align 8
  %61 = getelementptr inbounds nuw i64, ptr %60, i64 %57
  %62 = load i64, ptr %61, align 8
  %63 = icmp eq i64 %62, %59
  br i1 %63, label %80, label %64

64:                                               ; preds = %56
  %65 = trunc nuw nsw i64 %57 to i32
  %66 = load i32, ptr %58, align 8
  %67 = icmp eq i32 %66, 0
  %68 = icmp eq ptr %3, null
  br i1 %67, label %69, label %73

69:                                               ; preds = %64
  br i1 %68, label %185, label %70

70:                                               ; preds = %69
  %71 = load ptr, ptr %18, align 8
  %72 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %3, i64 noundef 256, ptr noundef nonnull @.str.18, ptr noundef %71) #20
  br label %185

73:                                               ; preds = %64
  br i1 %68, label %77, label %74

74:                                               ; preds = %73
  %75 = load ptr, ptr %18, align 8
  %76 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %3, i64 noundef 256, ptr noundef nonnull @.str.19, ptr noundef %75, i64 noundef %62, i32 noundef %65, i64 noundef %59) #20
  br label %77

77:                                               ; preds = %74, %73
  %78 = getelementptr inbounds nuw i8, ptr %5, i64 64
  %79 = load i32, ptr %78, align 8
  tail call fastcc void @explain_sizes(ptr noundef readonly %5, i32 noundef %79, ptr noundef nonnull %58, ptr noundef %49, ptr noundef %3) #21
  br label %185

80:                                               ; preds = %56
  %81 = add nuw nsw i64 %57, 1
  %82 = icmp eq i64 %81, %55
  br i1 %82, label %83, label %56, !llvm.loop !25

83:                                               ; preds = %80, %41
  %84 = tail call fastcc i64 @argument_bytes(ptr noundef %18, ptr noundef %49) #21
  %85 = getelementptr inbounds nuw i64, ptr %9, i64 %16
  store i64 %84, ptr %85, align 8
  %86 = icmp eq i64 %84, 0
  br i1 %86, label %180, label %87

87:                                               ; preds = %83
  %88 = getelementptr inbounds nuw i8, ptr %42, i64 32
  %89 = load ptr, ptr %88, align 8
  %90 = icmp eq ptr %89, null
  br i1 %90, label %113, label %91

91:                                               ; preds = %87
  %92 = getelementptr inbounds nuw i8, ptr %42, i64 16
  %93 = load i32, ptr %92, align 8
  %94 = icmp slt i32 %93, 1
  br i1 %94, label %113, label %95

95:                                               ; preds = %91
  %96 = getelementptr inbounds nuw i8, ptr %42, i64 24
  %97 = load ptr, ptr %96, align 8
  %98 = zext nneg i32 %93 to i64
  br label %99

99:                                               ; preds = %110, %95
  %100 = phi i64 [ %98, %95 ], [ %102, %110 ]
  %101 = phi i64 [ 1, %95 ], [ %111, %110 ]
  %102 = add nsw i64 %100, -1
  %103 = getelementptr inbounds nuw i64, ptr %97, i64 %102
  %104 = load i64, ptr %103, align 8
  %105 = icmp eq i64 %104, 1
  br i1 %105, label %110, label %106

106:                                              ; preds = %99
  %107 = getelementptr inbounds nuw i64, ptr %89, i64 %102
  %108 = load i64, ptr %107, align 8
  %109 = icmp eq i64 %108, %101
  br i1 %109, label %110, label %128

110:                                              ; preds = %106, %99
  %111 = mul nsw i64 %104, %101
  %112 = icmp samesign ult i64 %100, 2
  br i1 %112, label %113, label %99, !llvm.loop !26

113:                                              ; preds = %110, %91, %87
  %114 = load ptr, ptr %42, align 8
  %115 = icmp eq ptr %114, null
  br i1 %115, label %128, label %116

116:                                              ; preds = %113
  %117 = getelementptr inbounds nuw i8, ptr %42, i64 40
  %118 = load i64, ptr %117, align 8
  %119 = getelementptr inbounds nuw i8, ptr %114, i64 %118
  %120 = getelementptr inbounds nuw i8, ptr %18, i64 21
  %121 = load i8, ptr %120, align 1
  %122 = lshr i8 %121, 3
  %123 = zext nneg i8 %122 to i64
  %124 = add nsw i64 %123, -1
  %125 = ptrtoint ptr %119 to i64
  %126 = and i64 %124, %125
  %127 = icmp eq i64 %126, 0
  br i1 %127, label %134, label %128

128:                                              ; preds = %113, %116, %106
  %129 = phi ptr [ @.str.20, %106 ], [ @.str.21, %116 ], [ @.str.21, %113 ]
  %130 = icmp eq ptr %3, null
  br i1 %130, label %185, label %131

131:                                              ; preds = %128
  %132 = load ptr, ptr %18, align 8
  %133 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %3, i64 noundef 256, ptr noundef nonnull @.str.10, ptr noundef %132, ptr noundef nonnull %129) #20
  br label %185

134:                                              ; preds = %116
  %135 = getelementptr inbounds nuw ptr, ptr %43, i64 %16
  store ptr %119, ptr %135, align 8
  %136 = getelementptr inbounds nuw i8, ptr %18, i64 24
  %137 = load i32, ptr %136, align 8
  %138 = icmp eq i32 %137, 2
  br i1 %138, label %139, label %180

139:                                              ; preds = %134
  %140 = load ptr, ptr %0, align 8
  %141 = getelementptr inbounds nuw i8, ptr %140, i64 56
  %142 = load ptr, ptr %141, align 8
  %143 = load ptr, ptr %13, align 8
  %144 = getelementptr inbounds nuw ptr, ptr %143, i64 %16
  %145 = load ptr, ptr %144, align 8
  %146 = ptrtoint ptr %145 to i64
  %147 = add i64 %84, %146
  %148 = icmp eq i64 %16, 0
  br i1 %148, label %180, label %149

149:                                              ; preds = %139
  %150 = getelementptr inbounds nuw %struct.Parameter, ptr %142, i64 %16, i32 5
  %151 = load i32, ptr %150, align 4
  %152 = zext i32 %151 to i64
  br label %153

153:                                              ; preds = %168, %149
  %154 = phi i64 [ 0, %149 ], [ %169, %168 ]
  %155 = getelementptr inbounds nuw ptr, ptr %143, i64 %154
  %156 = load ptr, ptr %155, align 8
  %157 = ptrtoint ptr %156 to i64
  %158 = icmp ne i64 %154, %152
  %159 = icmp ne ptr %156, %145
  %160 = select i1 %158, i1 true, i1 %159
  %161 = icmp ugt i64 %147, %157
  %162 = select i1 %160, i1 %161, i1 false
  br i1 %162, label %163, label %168

163:                                              ; preds = %153
  %164 = getelementptr inbounds nuw i64, ptr %9, i64 %154
  %165 = load i64, ptr %164, align 8
  %166 = add i64 %165, %157
  %167 = icmp ugt i64 %166, %146
  br i1 %167, label %171, label %168

168:                                              ; preds = %163, %153
  %169 = add nuw nsw i64 %154, 1
  %170 = icmp eq i64 %169, %16
  br i1 %170, label %180, label %153, !llvm.loop !27

171:                                              ; preds = %163
  %172 = icmp eq ptr %142, null
  br i1 %172, label %180, label %173

173:                                              ; preds = %171
  %174 = icmp eq ptr %3, null
  br i1 %174, label %185, label %175

175:                                              ; preds = %173
  %176 = getelementptr inbounds nuw %struct.Parameter, ptr %142, i64 %154
  %177 = load ptr, ptr %18, align 8
  %178 = load ptr, ptr %176, align 8
  %179 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %3, i64 noundef 256, ptr noundef nonnull @.str.17, ptr noundef %177, ptr noundef %178) #20
  br label %185

180:                                              ; preds = %32, %168, %139, %134, %37, %171, %83
  %181 = add nuw nsw i64 %16, 1
  %182 = load i32, ptr %6, align 8
  %183 = sext i32 %182 to i64
  %184 = icmp slt i64 %181, %183
  br i1 %184, label %15, label %185, !llvm.loop !28

185:                                              ; preds = %180, %4, %77, %69, %70, %175, %173, %131, %128
  %186 = phi i32 [ 4, %77 ], [ 4, %69 ], [ 4, %70 ], [ 4, %175 ], [ 4, %173 ], [ 4, %131 ], [ 4, %128 ], [ 0, %4 ], [ 0, %180 ]
  ret i32 %186
}

; Function Attrs: nofree nounwind optsize uwtable
define internal fastcc void @explain_sizes(ptr nocapture noundef readonly %0, i32 noundef %1, ptr nocapture noundef readonly %2, ptr nocapture noundef readonly %3, ptr noundef %4) unnamed_addr #12 {
  %6 = getelementptr inbounds nuw i8, ptr %0, i64 72
  %7 = icmp eq ptr %4, null
  br i1 %7, label %14, label %8

8:                                                ; preds = %5
  %9 = sext i32 %1 to i64
  %10 = getelementptr inbounds nuw i8, ptr %0, i64 56
  %11 = icmp sgt i32 %1, 0
  br i1 %11, label %12, label %14

12:                                               ; preds = %8
  %13 = load ptr, ptr %6, align 8
  br label %15

14:                                               ; preds = %35, %8, %5
  ret void

15:                                               ; preds = %12, %35
  %16 = phi ptr [ %13, %12 ], [ %36, %35 ]
  %17 = getelementptr inbounds nuw i8, ptr %16, i64 24
  %18 = load i32, ptr %17, align 8
  %19 = tail call fastcc zeroext i1 @mentions(ptr noundef %2, i32 noundef %18) #21
  br i1 %19, label %20, label %35

20:                                               ; preds = %15
  %21 = tail call i64 @strlen(ptr noundef nonnull dereferenceable(1) %4) #22
  %22 = getelementptr inbounds nuw i8, ptr %4, i64 %21
  %23 = sub i64 256, %21
  %24 = load ptr, ptr %16, align 8
  %25 = sext i32 %18 to i64
  %26 = getelementptr inbounds i64, ptr %3, i64 %25
  %27 = load i64, ptr %26, align 8
  %28 = load ptr, ptr %10, align 8
  %29 = getelementptr inbounds nuw i8, ptr %16, i64 28
  %30 = load i32, ptr %29, align 4
  %31 = sext i32 %30 to i64
  %32 = getelementptr inbounds %struct.Parameter, ptr %28, i64 %31
  %33 = load ptr, ptr %32, align 8
  %34 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull %22, i64 noundef %23, ptr noundef nonnull @.str.16, ptr noundef %24, i64 noundef %27, ptr noundef %33) #20
  br label %35

35:                                               ; preds = %15, %20
  %36 = getelementptr inbounds nuw i8, ptr %16, i64 40
  %37 = load ptr, ptr %6, align 8
  %38 = getelementptr inbounds nuw %struct.Size, ptr %37, i64 %9
  %39 = icmp ult ptr %36, %38
  br i1 %39, label %15, label %14
}

; Function Attrs: nofree nosync nounwind optsize memory(read, inaccessiblemem: none) uwtable
define internal fastcc zeroext i1 @mentions(ptr nocapture noundef readonly %0, i32 noundef %1) unnamed_addr #11 {
  br label %3

3:                                                ; preds = %15, %2
  %4 = phi ptr [ %0, %2 ], [ %17, %15 ]
  %5 = load i32, ptr %4, align 8
  switch i32 %5, label %11 [
    i32 0, label %18
    i32 1, label %6
  ]

6:                                                ; preds = %3
  %7 = getelementptr inbounds nuw i8, ptr %4, i64 8
  %8 = load i64, ptr %7, align 8
  %9 = sext i32 %1 to i64
  %10 = icmp eq i64 %8, %9
  br label %18

11:                                               ; preds = %3
  %12 = getelementptr inbounds nuw i8, ptr %4, i64 16
  %13 = load ptr, ptr %12, align 8
  %14 = tail call fastcc zeroext i1 @mentions(ptr noundef %13, i32 noundef %1) #21
  br i1 %14, label %18, label %15

15:                                               ; preds = %11
  %16 = getelementptr inbounds nuw i8, ptr %4, i64 24
  %17 = load ptr, ptr %16, align 8
  br label %3

18:                                               ; preds = %11, %3, %6
  %19 = phi i1 [ %10, %6 ], [ true, %11 ], [ false, %3 ]
  ret i1 %19
}

; Function Attrs: mustprogress nofree nounwind optsize willreturn memory(argmem: read)
declare i64 @strlen(ptr nocapture noundef) local_unnamed_addr #5

; Function Attrs: nofree nosync nounwind optsize memory(read, inaccessiblemem: none) uwtable
define internal fastcc i64 @argument_bytes(ptr nocapture noundef readonly %0, ptr noundef %1) unnamed_addr #11 {
  %3 = getelementptr inbounds nuw i8, ptr %0, i64 21
  %4 = load i8, ptr %3, align 1
  %5 = lshr i8 %4, 3
  %6 = zext nneg i8 %5 to i64
  %7 = getelementptr inbounds nuw i8, ptr %0, i64 16
  %8 = load i32, ptr %7, align 8
  %9 = icmp sgt i32 %8, 0
  br i1 %9, label %10, label %14

10:                                               ; preds = %2
  %11 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %12 = load ptr, ptr %11, align 8
  %13 = zext nneg i32 %8 to i64
  br label %16

14:                                               ; preds = %16, %2
  %15 = phi i64 [ %6, %2 ], [ %21, %16 ]
  ret i64 %15

16:                                               ; preds = %10, %16
  %17 = phi i64 [ 0, %10 ], [ %22, %16 ]
  %18 = phi i64 [ %6, %10 ], [ %21, %16 ]
  %19 = getelementptr inbounds nuw %struct.Formula, ptr %12, i64 %17
  %20 = tail call fastcc i64 @evaluate(ptr noundef %19, ptr noundef %1) #21
  %21 = mul nsw i64 %20, %18
  %22 = add nuw nsw i64 %17, 1
  %23 = icmp eq i64 %22, %13
  br i1 %23, label %14, label %16, !llvm.loop !29
}

; Function Attrs: nounwind optsize uwtable
define internal fastcc i32 @run_call(ptr noundef nonnull %0) unnamed_addr #0 {
  %2 = load ptr, ptr %0, align 8
  %3 = tail call fastcc ptr @acquire_workspace(ptr noundef %2) #21
  %4 = icmp eq ptr %3, null
  br i1 %4, label %104, label %5

5:                                                ; preds = %1
  %6 = load ptr, ptr %0, align 8
  %7 = getelementptr inbounds nuw i8, ptr %6, i64 48
  %8 = load i32, ptr %7, align 8
  %9 = add nsw i32 %8, 1
  %10 = zext i32 %9 to i64
  %11 = tail call ptr @llvm.stacksave.p0()
  %12 = alloca ptr, i64 %10, align 16
  %13 = load ptr, ptr %0, align 8
  %14 = getelementptr inbounds nuw i8, ptr %13, i64 48
  %15 = load i32, ptr %14, align 8
  %16 = getelementptr inbounds nuw i8, ptr %13, i64 24
  %17 = load i64, ptr %16, align 8
  %18 = getelementptr inbounds i8, ptr %3, i64 %17
  %19 = getelementptr inbounds nuw i8, ptr %13, i64 32
  %20 = load i64, ptr %19, align 8
  %21 = getelementptr inbounds i8, ptr %18, i64 %20
  %22 = icmp sgt i32 %15, 0
  %23 = getelementptr inbounds nuw i8, ptr %0, i64 8
  br i1 %22, label %30, label %24

24:                                               ; preds = %5
  %25 = load ptr, ptr %23, align 8
  %26 = sext i32 %15 to i64
  %27 = getelementptr inbounds ptr, ptr %25, i64 %26
  %28 = load ptr, ptr %27, align 8
  %29 = getelementptr inbounds ptr, ptr %12, i64 %26
  store ptr %28, ptr %29, align 8
  br label %84

30:                                               ; preds = %5
  %31 = zext nneg i32 %15 to i64
  %32 = load ptr, ptr %23, align 8
  br label %33

33:                                               ; preds = %33, %30
  %34 = phi i64 [ 0, %30 ], [ %40, %33 ]
  %35 = getelementptr inbounds nuw ptr, ptr %32, i64 %34
  %36 = load ptr, ptr %35, align 8
  %37 = icmp eq ptr %36, null
  %38 = select i1 %37, ptr %21, ptr %36
  %39 = getelementptr inbounds nuw ptr, ptr %12, i64 %34
  store ptr %38, ptr %39, align 8
  %40 = add nuw nsw i64 %34, 1
  %41 = icmp eq i64 %40, %31
  br i1 %41, label %42, label %33, !llvm.loop !22

42:                                               ; preds = %33
  %43 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %44 = zext nneg i32 %15 to i64
  %45 = getelementptr inbounds nuw ptr, ptr %32, i64 %44
  %46 = load ptr, ptr %45, align 8
  %47 = getelementptr inbounds nuw ptr, ptr %12, i64 %44
  store ptr %46, ptr %47, align 8
  br label %48

48:                                               ; preds = %42, %77
  %49 = phi i64 [ %78, %77 ], [ 0, %42 ]
  %50 = phi i32 [ %81, %77 ], [ %15, %42 ]
  %51 = phi ptr [ %79, %77 ], [ %13, %42 ]
  %52 = getelementptr inbounds nuw i8, ptr %51, i64 56
  %53 = load ptr, ptr %52, align 8
  %54 = getelementptr inbounds nuw %struct.Parameter, ptr %53, i64 %49
  %55 = getelementptr inbounds nuw i8, ptr %54, i64 28
  %56 = load i32, ptr %55, align 4
  %57 = icmp eq i32 %56, -1
  br i1 %57, label %77, label %58

58:                                               ; preds = %48
  %59 = getelementptr inbounds nuw ptr, ptr %12, i64 %49
  %60 = load ptr, ptr %59, align 8
  %61 = sext i32 %56 to i64
  %62 = getelementptr inbounds ptr, ptr %12, i64 %61
  %63 = load ptr, ptr %43, align 8
  %64 = sext i32 %50 to i64
  %65 = getelementptr inbounds ptr, ptr %63, i64 %64
  %66 = load ptr, ptr %65, align 8
  %67 = tail call fastcc i64 @argument_bytes(ptr noundef nonnull %54, ptr noundef %66) #21
  %68 = load ptr, ptr %62, align 8
  %69 = icmp eq ptr %60, %68
  br i1 %69, label %71, label %70

70:                                               ; preds = %58
  tail call void @llvm.memcpy.p0.p0.i64(ptr align 1 %60, ptr align 1 %68, i64 %67, i1 false)
  br label %77

71:                                               ; preds = %58
  %72 = getelementptr inbounds nuw i8, ptr %54, i64 32
  %73 = load i64, ptr %72, align 8
  %74 = icmp sgt i64 %73, -1
  br i1 %74, label %75, label %77

75:                                               ; preds = %71
  %76 = getelementptr inbounds nuw i8, ptr %3, i64 %73
  tail call void @llvm.memcpy.p0.p0.i64(ptr nonnull align 1 %76, ptr align 1 %60, i64 %67, i1 false)
  store ptr %76, ptr %62, align 8
  br label %77

77:                                               ; preds = %75, %71, %70, %48
  %78 = add nuw nsw i64 %49, 1
  %79 = load ptr, ptr %0, align 8
  %80 = getelementptr inbounds nuw i8, ptr %79, i64 48
  %81 = load i32, ptr %80, align 8
  %82 = sext i32 %81 to i64
  %83 = icmp slt i64 %78, %82
  br i1 %83, label %48, label %84, !llvm.loop !30

84:                                               ; preds = %77, %24
  %85 = phi ptr [ %13, %24 ], [ %79, %77 ]
  %86 = getelementptr inbounds nuw i8, ptr %85, i64 152
  %87 = load ptr, ptr %86, align 8
  %88 = icmp eq ptr %87, null
  %89 = select i1 %88, ptr @run_kernel, ptr @run_plan
  %90 = call i32 %89(ptr noundef nonnull %0, ptr noundef nonnull %12, ptr noundef nonnull %3) #20, !callees !31
  %91 = load ptr, ptr %0, align 8
  %92 = getelementptr inbounds nuw i8, ptr %91, i64 88
  %93 = ptrtoint ptr %3 to i64
  br label %97

94:                                               ; preds = %97
  %95 = add nuw nsw i64 %98, 1
  %96 = icmp eq i64 %95, 8
  br i1 %96, label %102, label %97, !llvm.loop !23

97:                                               ; preds = %94, %84
  %98 = phi i64 [ 0, %84 ], [ %95, %94 ]
  %99 = getelementptr inbounds nuw [8 x ptr], ptr %92, i64 0, i64 %98
  %100 = cmpxchg ptr %99, i64 0, i64 %93 release monotonic, align 8
  %101 = extractvalue { i64, i1 } %100, 1
  br i1 %101, label %103, label %94

102:                                              ; preds = %94
  call void @tilewright_free(ptr noundef nonnull %3) #21
  br label %103

103:                                              ; preds = %97, %102
  call void @llvm.stackrestore.p0(ptr %11)
  br label %104

104:                                              ; preds = %1, %103
  %105 = phi i32 [ %90, %103 ], [ 6, %1 ]
  ret i32 %105
}

; Function Attrs: nounwind optsize uwtable
define internal fastcc ptr @acquire_workspace(ptr nocapture noundef %0) unnamed_addr #0 {
  %2 = getelementptr inbounds nuw i8, ptr %0, i64 88
  br label %6

3:                                                ; preds = %6
  %4 = add nuw nsw i64 %7, 1
  %5 = icmp eq i64 %4, 8
  br i1 %5, label %13, label %6, !llvm.loop !32

6:                                                ; preds = %3, %1
  %7 = phi i64 [ 0, %1 ], [ %4, %3 ]
  %8 = getelementptr inbounds nuw [8 x ptr], ptr %2, i64 0, i64 %7
  %9 = atomicrmw xchg ptr %8, i64 0 acquire, align 8
  %10 = icmp eq i64 %9, 0
  br i1 %10, label %3, label %11

11:                                               ; preds = %6
  %12 = inttoptr i64 %9 to ptr
  br label %27

13:                                               ; preds = %3
  %14 = getelementptr inbounds nuw i8, ptr %0, i64 64
  %15 = load i32, ptr %14, align 8
  %16 = icmp eq i32 %15, 0
  %17 = select i1 %16, i32 0, i32 16384
  %18 = getelementptr inbounds nuw i8, ptr %0, i64 24
  %19 = load i64, ptr %18, align 8
  %20 = getelementptr inbounds nuw i8, ptr %0, i64 32
  %21 = load i64, ptr %20, align 8
  %22 = add nsw i64 %21, %19
  %23 = getelementptr inbounds nuw i8, ptr %0, i64 40
  %24 = load i64, ptr %23, align 8
  %25 = add nsw i64 %22, %24
  %26 = tail call fastcc ptr @allocate(i64 noundef %25, i32 noundef %17) #21
  br label %27

27:                                               ; preds = %11, %13
  %28 = phi ptr [ %26, %13 ], [ %12, %11 ]
  ret ptr %28
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @run_plan(ptr nocapture noundef readonly %0, ptr nocapture noundef readonly %1, ptr noundef %2) unnamed_addr #0 {
  %4 = alloca %struct.timespec, align 8
  %5 = alloca %struct.timespec, align 8
  %6 = load ptr, ptr %0, align 8
  %7 = getelementptr inbounds nuw i8, ptr %6, i64 152
  %8 = load ptr, ptr %7, align 8
  %9 = getelementptr inbounds nuw i8, ptr %0, i64 16
  %10 = load ptr, ptr %9, align 8
  %11 = icmp eq ptr %10, null
  br i1 %11, label %12, label %16

12:                                               ; preds = %3
  %13 = getelementptr inbounds nuw i8, ptr %8, i64 40
  %14 = load atomic i64, ptr %13 acquire, align 8
  %15 = inttoptr i64 %14 to ptr
  br label %16

16:                                               ; preds = %3, %12
  %17 = phi ptr [ %15, %12 ], [ %10, %3 ]
  %18 = tail call i32 @tw_parallel(ptr noundef null, ptr noundef null, i64 noundef 0, i32 noundef 1) #21
  %19 = load i32, ptr %8, align 8
  %20 = icmp sgt i32 %19, 0
  br i1 %20, label %21, label %27

21:                                               ; preds = %16
  %22 = getelementptr inbounds nuw i8, ptr %0, i64 24
  %23 = getelementptr inbounds nuw i8, ptr %5, i64 8
  %24 = getelementptr inbounds nuw i8, ptr %8, i64 8
  %25 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %26 = getelementptr inbounds nuw i8, ptr %4, i64 8
  br label %30

27:                                               ; preds = %63, %16
  %28 = phi i32 [ 0, %16 ], [ %69, %63 ]
  %29 = call i32 @tw_parallel(ptr noundef null, ptr noundef null, i64 noundef 0, i32 noundef -1) #21
  ret i32 %28

30:                                               ; preds = %21, %63
  %31 = phi i64 [ 0, %21 ], [ %70, %63 ]
  %32 = load ptr, ptr %22, align 8
  %33 = icmp eq ptr %32, null
  br i1 %33, label %40, label %34

34:                                               ; preds = %30
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %5) #17
  %35 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %5) #20
  %36 = load i64, ptr %5, align 8
  %37 = mul i64 %36, -1000000000
  %38 = load i64, ptr %23, align 8
  %39 = sub i64 %37, %38
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %5) #17
  br label %40

40:                                               ; preds = %30, %34
  %41 = phi i64 [ %39, %34 ], [ 0, %30 ]
  %42 = load ptr, ptr %24, align 8
  %43 = getelementptr inbounds nuw %struct.Step, ptr %42, i64 %31
  %44 = load ptr, ptr %25, align 8
  %45 = load ptr, ptr %0, align 8
  %46 = getelementptr inbounds nuw i8, ptr %45, i64 48
  %47 = load i32, ptr %46, align 8
  %48 = sext i32 %47 to i64
  %49 = getelementptr inbounds ptr, ptr %44, i64 %48
  %50 = load ptr, ptr %49, align 8
  %51 = call fastcc i32 @run_step(ptr noundef %43, ptr noundef %1, ptr noundef %50, ptr noundef %2, ptr noundef %17) #21
  %52 = load ptr, ptr %22, align 8
  %53 = icmp eq ptr %52, null
  br i1 %53, label %63, label %54

54:                                               ; preds = %40
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %4) #17
  %55 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %4) #20
  %56 = load i64, ptr %4, align 8
  %57 = mul nsw i64 %56, 1000000000
  %58 = load i64, ptr %26, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %4) #17
  %59 = add i64 %58, %41
  %60 = add i64 %59, %57
  %61 = load ptr, ptr %22, align 8
  %62 = getelementptr inbounds nuw i64, ptr %61, i64 %31
  store i64 %60, ptr %62, align 8
  br label %63

63:                                               ; preds = %54, %40
  %64 = icmp eq i32 %51, 0
  %65 = trunc nuw nsw i64 %31 to i32
  %66 = shl i32 %65, 8
  %67 = add i32 %66, 256
  %68 = or i32 %51, %67
  %69 = select i1 %64, i32 0, i32 %68
  %70 = add nuw nsw i64 %31, 1
  %71 = load i32, ptr %8, align 8
  %72 = sext i32 %71 to i64
  %73 = icmp slt i64 %70, %72
  %74 = icmp eq i32 %69, 0
  %75 = select i1 %73, i1 %74, i1 false
  br i1 %75, label %30, label %27, !llvm.loop !33
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @run_kernel(ptr nocapture noundef readonly %0, ptr noundef %1, ptr noundef %2) unnamed_addr #0 {
  %4 = load ptr, ptr %0, align 8
  %5 = getelementptr inbounds nuw i8, ptr %4, i64 8
  %6 = getelementptr inbounds nuw i8, ptr %0, i64 16
  %7 = load ptr, ptr %6, align 8
  %8 = icmp eq ptr %7, null
  br i1 %8, label %9, label %17

9:                                                ; preds = %3
  %10 = getelementptr inbounds nuw i8, ptr %4, i64 24
  %11 = load i64, ptr %10, align 8
  %12 = getelementptr inbounds i8, ptr %2, i64 %11
  %13 = getelementptr inbounds nuw i8, ptr %4, i64 16
  %14 = load ptr, ptr %13, align 8
  %15 = tail call i32 %14(ptr noundef %1, ptr noundef %2, ptr noundef %12) #20
  %16 = icmp eq i32 %15, 0
  br i1 %16, label %17, label %21

17:                                               ; preds = %9, %3
  %18 = phi ptr [ %7, %3 ], [ %12, %9 ]
  %19 = load ptr, ptr %5, align 8
  %20 = tail call i32 %19(ptr noundef %1, ptr noundef %2, ptr noundef %18) #20
  br label %21

21:                                               ; preds = %17, %9
  %22 = phi i32 [ %15, %9 ], [ %20, %17 ]
  ret i32 %22
}

; Function Attrs: nounwind optsize uwtable
define internal fastcc ptr @allocate(i64 noundef %0, i32 noundef range(i32 0, 16385) %1) unnamed_addr #0 {
  %3 = icmp ugt i64 %0, 524287
  %4 = select i1 %3, i64 -2097152, i64 -64
  %5 = select i1 %3, i64 2097152, i64 64
  %6 = add nsw i64 %5, -1
  %7 = add i64 %6, %0
  %8 = and i64 %7, %4
  %9 = add i64 %8, %5
  %10 = or i32 %1, 34
  %11 = tail call ptr @mmap(ptr noundef null, i64 noundef %9, i32 noundef 3, i32 noundef %10, i32 noundef -1, i64 noundef 0) #20
  %12 = icmp eq ptr %11, inttoptr (i64 -1 to ptr)
  br i1 %12, label %21, label %13

13:                                               ; preds = %2
  %14 = getelementptr inbounds nuw i8, ptr %11, i64 16
  %15 = getelementptr inbounds nuw i8, ptr %14, i64 %6
  %16 = tail call align 64 ptr @llvm.ptrmask.p0.i64(ptr nonnull %15, i64 %4)
  %17 = getelementptr inbounds i8, ptr %16, i64 -16
  store ptr %11, ptr %17, align 16
  %18 = getelementptr inbounds i8, ptr %16, i64 -8
  store i64 %9, ptr %18, align 8
  br i1 %3, label %19, label %21

19:                                               ; preds = %13
  %20 = tail call i32 @madvise(ptr noundef %16, i64 noundef range(i64 0, -63) %8, i32 noundef 14) #20
  br label %21

21:                                               ; preds = %13, %19, %2
  %22 = phi ptr [ null, %2 ], [ %16, %19 ], [ %16, %13 ]
  ret ptr %22
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare ptr @llvm.ptrmask.p0.i64(ptr, i64) #15

; Function Attrs: nounwind optsize
declare i32 @madvise(ptr noundef, i64 noundef, i32 noundef) local_unnamed_addr #3

; Function Attrs: nounwind optsize uwtable
define internal fastcc i32 @run_step(ptr nocapture noundef readonly %0, ptr nocapture noundef readonly %1, ptr nocapture noundef readonly %2, ptr noundef %3, ptr noundef %4) unnamed_addr #0 {
  %6 = load ptr, ptr %0, align 8
  %7 = getelementptr inbounds nuw i8, ptr %6, i64 48
  %8 = load i32, ptr %7, align 8
  %9 = add nsw i32 %8, 1
  %10 = zext i32 %9 to i64
  %11 = alloca ptr, i64 %10, align 16
  %12 = getelementptr inbounds nuw i8, ptr %6, i64 64
  %13 = load i32, ptr %12, align 8
  %14 = add nsw i32 %13, 1
  %15 = zext i32 %14 to i64
  %16 = alloca i64, i64 %15, align 16
  %17 = icmp sgt i32 %8, 0
  br i1 %17, label %18, label %22

18:                                               ; preds = %5
  %19 = getelementptr inbounds nuw i8, ptr %0, i64 16
  %20 = load ptr, ptr %19, align 8
  %21 = zext nneg i32 %8 to i64
  br label %28

22:                                               ; preds = %41, %5
  %23 = icmp sgt i32 %13, 0
  br i1 %23, label %24, label %46

24:                                               ; preds = %22
  %25 = getelementptr inbounds nuw i8, ptr %0, i64 24
  %26 = load ptr, ptr %25, align 8
  %27 = zext nneg i32 %13 to i64
  br label %58

28:                                               ; preds = %18, %41
  %29 = phi i64 [ 0, %18 ], [ %44, %41 ]
  %30 = getelementptr inbounds nuw %struct.Place, ptr %20, i64 %29
  %31 = load i32, ptr %30, align 8
  %32 = getelementptr inbounds nuw i8, ptr %30, i64 8
  %33 = load i64, ptr %32, align 8
  switch i32 %31, label %41 [
    i32 1, label %34
    i32 2, label %37
    i32 3, label %39
  ]

34:                                               ; preds = %28
  %35 = getelementptr inbounds ptr, ptr %1, i64 %33
  %36 = load ptr, ptr %35, align 8
  br label %41

37:                                               ; preds = %28
  %38 = getelementptr inbounds i8, ptr %3, i64 %33
  br label %41

39:                                               ; preds = %28
  %40 = getelementptr inbounds i8, ptr %4, i64 %33
  br label %41

41:                                               ; preds = %28, %34, %37, %39
  %42 = phi ptr [ %40, %39 ], [ %38, %37 ], [ %36, %34 ], [ null, %28 ]
  %43 = getelementptr inbounds nuw ptr, ptr %11, i64 %29
  store ptr %42, ptr %43, align 8
  %44 = add nuw nsw i64 %29, 1
  %45 = icmp samesign ult i64 %44, %21
  br i1 %45, label %28, label %22, !llvm.loop !34

46:                                               ; preds = %58, %22
  %47 = sext i32 %8 to i64
  %48 = getelementptr inbounds ptr, ptr %11, i64 %47
  store ptr %16, ptr %48, align 8
  %49 = getelementptr inbounds nuw i8, ptr %6, i64 8
  %50 = load ptr, ptr %49, align 8
  %51 = getelementptr inbounds nuw i8, ptr %0, i64 32
  %52 = load i64, ptr %51, align 8
  %53 = getelementptr inbounds i8, ptr %3, i64 %52
  %54 = getelementptr inbounds nuw i8, ptr %0, i64 40
  %55 = load i64, ptr %54, align 8
  %56 = getelementptr inbounds i8, ptr %4, i64 %55
  %57 = call i32 %50(ptr noundef nonnull %11, ptr noundef %53, ptr noundef %56) #20
  ret i32 %57

58:                                               ; preds = %24, %58
  %59 = phi i64 [ 0, %24 ], [ %66, %58 ]
  %60 = getelementptr inbounds nuw i32, ptr %26, i64 %59
  %61 = load i32, ptr %60, align 4
  %62 = sext i32 %61 to i64
  %63 = getelementptr inbounds i64, ptr %2, i64 %62
  %64 = load i64, ptr %63, align 8
  %65 = getelementptr inbounds nuw i64, ptr %16, i64 %59
  store i64 %64, ptr %65, align 8
  %66 = add nuw nsw i64 %59, 1
  %67 = icmp samesign ult i64 %66, %27
  br i1 %67, label %58, label %46, !llvm.loop !35
}

; Function Attrs: nounwind optsize
declare i32 @clock_gettime(i32 noundef, ptr noundef) local_unnamed_addr #3

; Function Attrs: optsize
declare void @tw_cpuid(i32 noundef, i32 noundef, ptr noundef) local_unnamed_addr #9

; Function Attrs: optsize
declare i32 @tw_read_xcr0() local_unnamed_addr #9

; Function Attrs: nounwind optsize
declare i32 @pthread_atfork(ptr noundef, ptr noundef, ptr noundef) local_unnamed_addr #3

; Function Attrs: nofree norecurse nounwind optsize memory(readwrite, argmem: none, inaccessiblemem: none) uwtable
define internal void @reset_after_fork() #16 {
  %1 = load i32, ptr @worker_count, align 4
  %2 = icmp slt i32 %1, 0
  br i1 %2, label %12, label %3

3:                                                ; preds = %0
  %4 = add nuw i32 %1, 1
  %5 = zext i32 %4 to i64
  br label %6

6:                                                ; preds = %6, %3
  %7 = phi i64 [ 0, %3 ], [ %10, %6 ]
  %8 = getelementptr inbounds nuw [1024 x %struct.Worker], ptr @workers, i64 0, i64 %7
  store atomic i8 0, ptr %8 monotonic, align 128
  %9 = getelementptr inbounds nuw [1024 x %struct.anon.0], ptr getelementptr inbounds nuw (i8, ptr @worker_job, i64 128), i64 0, i64 %7
  store atomic i64 0, ptr %9 monotonic, align 128
  %10 = add nuw nsw i64 %7, 1
  %11 = icmp eq i64 %10, %5
  br i1 %11, label %12, label %6, !llvm.loop !36

12:                                               ; preds = %6, %0
  store atomic i32 0, ptr @running_plans seq_cst, align 128
  store i32 0, ptr @worker_count, align 4
  store i32 2, ptr @openmp.0, align 8
  store atomic i8 0, ptr @pool_locked release, align 128
  ret void
}

; Function Attrs: nounwind optsize
declare extern_weak ptr @dlsym(ptr noundef, ptr noundef) #3

; Function Attrs: nounwind optsize uwtable
define internal fastcc void @publish_job(ptr nocapture noundef writeonly initializes((0, 32)) %0, ptr nocapture noundef nonnull readonly %1, i32 noundef %2) unnamed_addr #0 {
  tail call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 128 dereferenceable(24) %0, ptr noundef nonnull align 8 dereferenceable(24) %1, i64 24, i1 false)
  %4 = getelementptr inbounds nuw i8, ptr %1, i64 16
  %5 = load i64, ptr %4, align 8
  %6 = ashr i64 %5, 23
  %7 = add nsw i64 %6, 1
  %8 = getelementptr inbounds nuw i8, ptr %0, i64 24
  store i64 %7, ptr %8, align 8
  %9 = load i64, ptr %4, align 8
  %10 = add i64 %9, %6
  %11 = udiv i64 %10, %7
  %12 = getelementptr inbounds nuw i8, ptr %0, i64 32
  store atomic i64 %11, ptr %12 monotonic, align 32
  %13 = getelementptr inbounds nuw i8, ptr %0, i64 40
  store atomic i32 0, ptr %13 monotonic, align 8
  %14 = getelementptr inbounds nuw i8, ptr %0, i64 44
  %15 = tail call i32 @sched_getcpu() #20
  store atomic i32 %15, ptr %14 monotonic, align 4
  %16 = icmp sgt i32 %2, 0
  br i1 %16, label %17, label %21

17:                                               ; preds = %3
  %18 = zext nneg i32 %2 to i64
  %19 = shl i64 %18, 48
  %20 = getelementptr inbounds nuw i8, ptr %0, i64 128
  br label %22

21:                                               ; preds = %22, %3
  ret void

22:                                               ; preds = %17, %22
  %23 = phi i64 [ 0, %17 ], [ %25, %22 ]
  %24 = phi i64 [ 0, %17 ], [ %27, %22 ]
  %25 = add nuw nsw i64 %23, 1
  %26 = mul i64 %11, %25
  %27 = udiv i64 %26, %18
  %28 = and i64 %24, 16777215
  %29 = shl i64 %27, 24
  %30 = and i64 %29, 281474959933440
  %31 = or disjoint i64 %28, %30
  %32 = or disjoint i64 %31, %19
  %33 = getelementptr inbounds nuw [1024 x %struct.anon.0], ptr %20, i64 0, i64 %23
  store atomic i64 %32, ptr %33 release, align 128
  %34 = icmp eq i64 %25, %18
  br i1 %34, label %21, label %22, !llvm.loop !37
}

; Function Attrs: nounwind optsize uwtable
define internal void @openmp_thread_main(ptr nocapture noundef %0) #0 {
  %2 = alloca %struct.timespec, align 8
  %3 = alloca %struct.timespec, align 8
  %4 = load ptr, ptr @openmp.6, align 8
  %5 = tail call i32 %4() #20
  %6 = icmp eq i32 %5, 0
  br i1 %6, label %7, label %24

7:                                                ; preds = %1
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %3) #17
  %8 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %3) #20
  %9 = load i64, ptr %3, align 8
  %10 = getelementptr inbounds nuw i8, ptr %3, i64 8
  %11 = load i64, ptr %10, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %3) #17
  %12 = load i32, ptr %0, align 8
  call fastcc void @work_on_job(ptr noundef nonnull @openmp_job, i32 noundef 0, i32 noundef %12) #21
  %13 = call fastcc i32 @finish_job(ptr noundef nonnull @openmp_job) #21
  %14 = getelementptr inbounds nuw i8, ptr %0, i64 4
  store i32 %13, ptr %14, align 4
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %2) #17
  %15 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %2) #20
  %16 = load i64, ptr %2, align 8
  %17 = getelementptr inbounds nuw i8, ptr %2, i64 8
  %18 = load i64, ptr %17, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %2) #17
  %19 = sub i64 %16, %9
  %20 = mul i64 %19, 1000000000
  %21 = sub i64 %18, %11
  %22 = add i64 %21, %20
  %23 = getelementptr inbounds nuw i8, ptr %0, i64 8
  store i64 %22, ptr %23, align 8
  br label %30

24:                                               ; preds = %1
  %25 = load i32, ptr %0, align 8
  %26 = icmp slt i32 %5, %25
  br i1 %26, label %27, label %30

27:                                               ; preds = %24
  %28 = load atomic i32, ptr getelementptr inbounds nuw (i8, ptr @openmp_job, i64 44) monotonic, align 4
  tail call fastcc void @move_off_core(i32 noundef %28) #21
  %29 = load i32, ptr %0, align 8
  tail call fastcc void @work_on_job(ptr noundef nonnull @openmp_job, i32 noundef %5, i32 noundef %29) #21
  br label %30

30:                                               ; preds = %24, %27, %7
  ret void
}

; Function Attrs: nounwind optsize
declare i32 @sched_getcpu() local_unnamed_addr #3

; Function Attrs: nounwind optsize uwtable
define internal fastcc void @work_on_job(ptr nocapture noundef %0, i32 noundef %1, i32 noundef %2) unnamed_addr #0 {
  %4 = getelementptr inbounds nuw i8, ptr %0, i64 128
  %5 = getelementptr inbounds nuw i8, ptr %0, i64 24
  %6 = getelementptr inbounds nuw i8, ptr %0, i64 16
  %7 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %8 = getelementptr inbounds nuw i8, ptr %0, i64 40
  %9 = getelementptr inbounds nuw i8, ptr %0, i64 32
  br label %10

10:                                               ; preds = %89, %3
  %11 = phi i32 [ %1, %3 ], [ %92, %89 ]
  %12 = sext i32 %11 to i64
  %13 = getelementptr inbounds [1024 x %struct.anon.0], ptr %4, i64 0, i64 %12
  %14 = load atomic i64, ptr %13 monotonic, align 128
  %15 = lshr i64 %14, 48
  %16 = trunc nuw nsw i64 %15 to i32
  %17 = icmp sge i32 %1, %16
  %18 = lshr i64 %14, 24
  %19 = and i64 %18, 16777215
  %20 = and i64 %14, 16777215
  %21 = icmp eq i64 %19, %20
  %22 = or i1 %17, %21
  br i1 %22, label %89, label %23

23:                                               ; preds = %10
  %24 = icmp eq i32 %1, %11
  br label %25

25:                                               ; preds = %74, %23
  %26 = phi i64 [ %20, %23 ], [ %82, %74 ]
  %27 = phi i64 [ %19, %23 ], [ %81, %74 ]
  %28 = phi i64 [ %14, %23 ], [ %76, %74 ]
  %29 = phi i64 [ 0, %23 ], [ %75, %74 ]
  %30 = sub nsw i64 %27, %26
  %31 = add nsw i64 %30, 7
  %32 = lshr i64 %31, 3
  br i1 %24, label %33, label %38

33:                                               ; preds = %25
  %34 = add i64 %32, %28
  %35 = and i64 %34, 16777215
  %36 = and i64 %28, -16777216
  %37 = or disjoint i64 %35, %36
  br label %45

38:                                               ; preds = %25
  %39 = shl i64 %32, 24
  %40 = sub i64 %28, %39
  %41 = and i64 %40, 281474959933440
  %42 = and i64 %28, -281474959933441
  %43 = or disjoint i64 %41, %42
  %44 = lshr i64 %40, 24
  br label %45

45:                                               ; preds = %38, %33
  %46 = phi i64 [ %28, %33 ], [ %44, %38 ]
  %47 = phi i64 [ %37, %33 ], [ %43, %38 ]
  %48 = cmpxchg ptr %13, i64 %28, i64 %47 acquire monotonic, align 128
  %49 = extractvalue { i64, i1 } %48, 1
  br i1 %49, label %50, label %74

50:                                               ; preds = %45
  %51 = and i64 %46, 16777215
  %52 = add nuw nsw i64 %51, %32
  %53 = load i64, ptr %5, align 8
  %54 = mul nsw i64 %53, %52
  %55 = load i64, ptr %6, align 16
  %56 = tail call noundef i64 @llvm.smin.i64(i64 %54, i64 %55)
  %57 = mul nsw i64 %53, %51
  %58 = load ptr, ptr %0, align 8
  %59 = load ptr, ptr %7, align 8
  %60 = icmp slt i64 %57, %56
  br i1 %60, label %61, label %72

61:                                               ; preds = %50, %61
  %62 = phi i64 [ %66, %61 ], [ %57, %50 ]
  %63 = phi i32 [ %65, %61 ], [ 0, %50 ]
  %64 = tail call i32 %58(ptr noundef %59, i64 noundef %62, i32 noundef %1) #20
  %65 = or i32 %64, %63
  %66 = add i64 %62, 1
  %67 = icmp eq i64 %66, %56
  br i1 %67, label %68, label %61, !llvm.loop !19

68:                                               ; preds = %61
  %69 = icmp eq i32 %65, 0
  br i1 %69, label %72, label %70

70:                                               ; preds = %68
  %71 = atomicrmw or ptr %8, i32 %65 monotonic, align 8
  br label %72

72:                                               ; preds = %70, %68, %50
  %73 = add nsw i64 %32, %29
  br label %74

74:                                               ; preds = %72, %45
  %75 = phi i64 [ %73, %72 ], [ %29, %45 ]
  %76 = load atomic i64, ptr %13 monotonic, align 128
  %77 = lshr i64 %76, 48
  %78 = trunc nuw nsw i64 %77 to i32
  %79 = icmp sge i32 %1, %78
  %80 = lshr i64 %76, 24
  %81 = and i64 %80, 16777215
  %82 = and i64 %76, 16777215
  %83 = icmp eq i64 %81, %82
  %84 = or i1 %79, %83
  br i1 %84, label %85, label %25

85:                                               ; preds = %74
  %86 = icmp eq i64 %75, 0
  br i1 %86, label %89, label %87

87:                                               ; preds = %85
  %88 = atomicrmw sub ptr %9, i64 %75 release, align 32
  br label %89

89:                                               ; preds = %10, %85, %87
  %90 = add nsw i32 %11, 1
  %91 = icmp slt i32 %90, %2
  %92 = select i1 %91, i32 %90, i32 0
  %93 = icmp eq i32 %92, %1
  br i1 %93, label %94, label %10, !llvm.loop !38

94:                                               ; preds = %89
  ret void
}

; Function Attrs: nounwind optsize uwtable
define internal fastcc i32 @finish_job(ptr nocapture noundef readonly %0) unnamed_addr #0 {
  %2 = getelementptr inbounds nuw i8, ptr %0, i64 32
  %3 = load atomic i64, ptr %2 acquire, align 32
  %4 = icmp eq i64 %3, 0
  br i1 %4, label %5, label %8

5:                                                ; preds = %14, %1
  %6 = getelementptr inbounds nuw i8, ptr %0, i64 40
  %7 = load atomic i32, ptr %6 monotonic, align 8
  ret i32 %7

8:                                                ; preds = %1, %14
  %9 = phi i32 [ %15, %14 ], [ 1, %1 ]
  tail call void @llvm.x86.sse2.pause()
  %10 = and i32 %9, 127
  %11 = icmp eq i32 %10, 0
  br i1 %11, label %12, label %14

12:                                               ; preds = %8
  %13 = tail call i32 @sched_yield() #20
  br label %14

14:                                               ; preds = %8, %12
  %15 = add i32 %9, 1
  %16 = load atomic i64, ptr %2 acquire, align 32
  %17 = icmp eq i64 %16, 0
  br i1 %17, label %5, label %8, !llvm.loop !39
}

; Function Attrs: nounwind optsize uwtable
define internal fastcc void @move_off_core(i32 noundef %0) unnamed_addr #0 {
  %2 = alloca %struct.cpu_set_t, align 8
  %3 = alloca %struct.cpu_set_t, align 8
  call void @llvm.lifetime.start.p0(i64 128, ptr nonnull %2) #17
  %4 = icmp ugt i32 %0, 1023
  br i1 %4, label %22, label %5

5:                                                ; preds = %1
  %6 = tail call i32 @sched_getcpu() #20
  %7 = icmp eq i32 %6, %0
  br i1 %7, label %8, label %22

8:                                                ; preds = %5
  %9 = call i32 @sched_getaffinity(i32 noundef 0, i64 noundef 128, ptr noundef nonnull %2) #20
  %10 = icmp eq i32 %9, 0
  br i1 %10, label %11, label %22

11:                                               ; preds = %8
  call void @llvm.lifetime.start.p0(i64 128, ptr nonnull %3) #17
  call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 8 dereferenceable(128) %3, ptr noundef nonnull align 8 dereferenceable(128) %2, i64 128, i1 false)
  %12 = zext nneg i32 %0 to i64
  %13 = and i64 %12, 63
  %14 = shl nuw i64 1, %13
  %15 = xor i64 %14, -1
  %16 = lshr i64 %12, 6
  %17 = getelementptr inbounds nuw i64, ptr %3, i64 %16
  %18 = load i64, ptr %17, align 8
  %19 = and i64 %18, %15
  store i64 %19, ptr %17, align 8
  %20 = call i32 @sched_setaffinity(i32 noundef 0, i64 noundef 128, ptr noundef nonnull %3) #20
  %21 = call i32 @sched_setaffinity(i32 noundef 0, i64 noundef 128, ptr noundef nonnull %2) #20
  call void @llvm.lifetime.end.p0(i64 128, ptr nonnull %3) #17
  br label %22

22:                                               ; preds = %8, %1, %5, %11
  call void @llvm.lifetime.end.p0(i64 128, ptr nonnull %2) #17
  ret void
}

; Function Attrs: nounwind optsize
declare i32 @sched_yield() local_unnamed_addr #3

; Function Attrs: nounwind
declare void @llvm.x86.sse2.pause() #17

; Function Attrs: nounwind optsize
declare i32 @sched_getaffinity(i32 noundef, i64 noundef, ptr noundef) local_unnamed_addr #3

; Function Attrs: nounwind optsize
declare i32 @sched_setaffinity(i32 noundef, i64 noundef, ptr noundef) local_unnamed_addr #3

; Function Attrs: nounwind optsize
declare i32 @pthread_attr_init(ptr noundef) local_unnamed_addr #3

; Function Attrs: nounwind optsize
declare i32 @pthread_attr_setstacksize(ptr noundef, i64 noundef) local_unnamed_addr #3

; Function Attrs: nounwind optsize
declare i32 @pthread_create(ptr noundef, ptr noundef, ptr noundef, ptr noundef) local_unnamed_addr #3

; Function Attrs: nounwind optsize uwtable
define internal noalias noundef ptr @worker_main(ptr noundef %0) #0 {
  %2 = alloca %struct.timespec, align 8
  %3 = alloca %struct.timespec, align 8
  %4 = ptrtoint ptr %0 to i64
  %5 = trunc i64 %4 to i32
  %6 = load atomic i8, ptr @stopping monotonic, align 128
  %7 = trunc nuw i8 %6 to i1
  br i1 %7, label %96, label %8

8:                                                ; preds = %1
  %9 = getelementptr inbounds nuw i8, ptr %3, i64 8
  %10 = shl i64 %4, 32
  %11 = ashr exact i64 %10, 32
  %12 = getelementptr inbounds [1024 x %struct.anon.0], ptr getelementptr inbounds nuw (i8, ptr @worker_job, i64 128), i64 0, i64 %11
  %13 = getelementptr inbounds nuw i8, ptr %2, i64 8
  %14 = getelementptr inbounds [1024 x %struct.Worker], ptr @workers, i64 0, i64 %11
  %15 = getelementptr inbounds nuw i8, ptr %14, i64 8
  br label %16

16:                                               ; preds = %8, %93
  %17 = load atomic i32, ptr getelementptr inbounds nuw (i8, ptr @worker_job, i64 44) monotonic, align 4
  call fastcc void @move_off_core(i32 noundef %17) #21
  br label %18

18:                                               ; preds = %66, %16
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %3) #17
  %19 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %3) #20
  %20 = load i64, ptr %3, align 8
  %21 = mul nsw i64 %20, 1000000000
  %22 = load i64, ptr %9, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %3) #17
  %23 = add i64 %22, 300000
  %24 = add i64 %23, %21
  %25 = load atomic i64, ptr %12 monotonic, align 128
  %26 = lshr i64 %25, 48
  %27 = trunc nuw nsw i64 %26 to i32
  %28 = icmp slt i32 %5, %27
  %29 = lshr i64 %25, 24
  %30 = xor i64 %29, %25
  %31 = and i64 %30, 16777215
  %32 = icmp ne i64 %31, 0
  %33 = and i1 %28, %32
  br i1 %33, label %66, label %34

34:                                               ; preds = %18, %55
  %35 = phi i32 [ %56, %55 ], [ 1, %18 ]
  call void @llvm.x86.sse2.pause()
  %36 = and i32 %35, 127
  %37 = icmp eq i32 %36, 0
  br i1 %37, label %38, label %55

38:                                               ; preds = %34
  %39 = call i32 @sched_yield() #20
  %40 = load atomic i8, ptr @stopping monotonic, align 128
  %41 = trunc nuw i8 %40 to i1
  br i1 %41, label %68, label %42

42:                                               ; preds = %38
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %2) #17
  %43 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %2) #20
  %44 = load i64, ptr %2, align 8
  %45 = mul nsw i64 %44, 1000000000
  %46 = load i64, ptr %13, align 8
  %47 = add nsw i64 %45, %46
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %2) #17
  %48 = icmp slt i64 %47, %24
  br i1 %48, label %55, label %49

49:                                               ; preds = %42
  %50 = load atomic i32, ptr @running_plans monotonic, align 128
  %51 = icmp sgt i32 %50, 0
  br i1 %51, label %52, label %68

52:                                               ; preds = %49
  %53 = load atomic i8, ptr @workers_ran_last_loop monotonic, align 1
  %54 = trunc nuw i8 %53 to i1
  br i1 %54, label %55, label %68

55:                                               ; preds = %52, %42, %34
  %56 = add i32 %35, 1
  %57 = load atomic i64, ptr %12 monotonic, align 128
  %58 = lshr i64 %57, 48
  %59 = trunc nuw nsw i64 %58 to i32
  %60 = icmp slt i32 %5, %59
  %61 = lshr i64 %57, 24
  %62 = xor i64 %61, %57
  %63 = and i64 %62, 16777215
  %64 = icmp ne i64 %63, 0
  %65 = and i1 %60, %64
  br i1 %65, label %66, label %34

66:                                               ; preds = %55, %18
  %67 = phi i32 [ %27, %18 ], [ %59, %55 ]
  call fastcc void @work_on_job(ptr noundef nonnull @worker_job, i32 noundef %5, i32 noundef %67) #21
  br label %18, !llvm.loop !40

68:                                               ; preds = %38, %52, %49
  store atomic i8 1, ptr %14 monotonic, align 128
  fence seq_cst
  %69 = load atomic i64, ptr %12 monotonic, align 128
  %70 = lshr i64 %69, 48
  %71 = trunc nuw nsw i64 %70 to i32
  %72 = icmp sge i32 %5, %71
  %73 = lshr i64 %69, 24
  %74 = xor i64 %73, %69
  %75 = and i64 %74, 16777215
  %76 = icmp eq i64 %75, 0
  %77 = or i1 %72, %76
  br i1 %77, label %78, label %81

78:                                               ; preds = %68
  %79 = load atomic i8, ptr @stopping monotonic, align 128
  %80 = trunc nuw i8 %79 to i1
  br i1 %80, label %81, label %89

81:                                               ; preds = %78, %68
  %82 = load atomic i8, ptr %14 monotonic, align 128
  %83 = trunc i8 %82 to i1
  br i1 %83, label %84, label %89

84:                                               ; preds = %81
  %85 = atomicrmw xchg ptr %14, i8 0 monotonic, align 128
  %86 = trunc i8 %85 to i1
  br i1 %86, label %87, label %89

87:                                               ; preds = %84
  %88 = call i32 @sem_post(ptr noundef nonnull %15) #20
  br label %89

89:                                               ; preds = %87, %84, %81, %78
  br label %90

90:                                               ; preds = %89, %90
  %91 = call i32 @sem_wait(ptr noundef nonnull %15) #20
  %92 = icmp eq i32 %91, 0
  br i1 %92, label %93, label %90, !llvm.loop !41

93:                                               ; preds = %90
  %94 = load atomic i8, ptr @stopping monotonic, align 128
  %95 = trunc nuw i8 %94 to i1
  br i1 %95, label %96, label %16, !llvm.loop !42

96:                                               ; preds = %93, %1
  ret ptr null
}

; Function Attrs: nounwind optsize
declare i32 @pthread_attr_destroy(ptr noundef) local_unnamed_addr #3

; Function Attrs: nounwind optsize
declare i32 @sem_init(ptr noundef, i32 noundef, i32 noundef) local_unnamed_addr #3

; Function Attrs: optsize
declare i32 @sem_wait(ptr noundef) local_unnamed_addr #9

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.smin.i64(i64, i64) #18

; Function Attrs: nofree nounwind willreturn memory(argmem: read)
declare i32 @bcmp(ptr nocapture, ptr nocapture, i64) local_unnamed_addr #19

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.smax.i64(i64, i64) #18

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.umin.i64(i64, i64) #18

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i32 @llvm.smin.i32(i32, i32) #18

attributes #0 = { nounwind optsize uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #1 = { mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite) }
attributes #2 = { mustprogress nocallback nofree nounwind willreturn memory(argmem: readwrite) }
attributes #3 = { nounwind optsize "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #4 = { mustprogress nocallback nofree nounwind willreturn memory(argmem: write) }
attributes #5 = { mustprogress nofree nounwind optsize willreturn memory(argmem: read) "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #6 = { nofree nounwind optsize "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #7 = { nofree optsize "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #8 = { mustprogress nofree nosync nounwind optsize willreturn memory(none) "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #9 = { optsize "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #10 = { mustprogress nocallback nofree nosync nounwind willreturn }
attributes #11 = { nofree nosync nounwind optsize memory(read, inaccessiblemem: none) uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #12 = { nofree nounwind optsize uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #13 = { mustprogress nofree nounwind optsize willreturn "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #14 = { mustprogress nounwind optsize willreturn allockind("free") memory(argmem: readwrite, inaccessiblemem: readwrite) "alloc-family"="malloc" "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #15 = { mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none) }
attributes #16 = { nofree norecurse nounwind optsize memory(readwrite, argmem: none, inaccessiblemem: none) uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #17 = { nounwind }
attributes #18 = { nocallback nofree nosync nounwind speculatable willreturn memory(none) }
attributes #19 = { nofree nounwind willreturn memory(argmem: read) }
attributes #20 = { nounwind optsize }
attributes #21 = { optsize }
attributes #22 = { nounwind optsize willreturn memory(read) }
attributes #23 = { nounwind optsize willreturn memory(none) }

!llvm.module.flags = !{!0, !1, !2, !3}

!0 = !{i32 1, !"wchar_size", i32 4}
!1 = !{i32 8, !"PIC Level", i32 2}
!2 = !{i32 7, !"uwtable", i32 2}
!3 = !{i32 7, !"frame-pointer", i32 2}
!4 = distinct !{!4, !5}
!5 = !{!"llvm.loop.mustprogress"}
!6 = distinct !{!6, !5}
!7 = distinct !{!7, !5}
!8 = distinct !{!8, !5}
!9 = distinct !{!9, !5}
!10 = distinct !{!10, !5}
!11 = distinct !{!11, !5}
!12 = distinct !{!12, !5}
!13 = distinct !{!13, !5}
!14 = distinct !{!14, !5}
!15 = distinct !{!15, !5}
!16 = distinct !{!16, !5}
!17 = distinct !{!17, !5}
!18 = distinct !{!18, !5}
!19 = distinct !{!19, !5}
!20 = distinct !{!20, !5}
!21 = distinct !{!21, !5}
!22 = distinct !{!22, !5}
!23 = distinct !{!23, !5}
!24 = distinct !{!24, !5}
!25 = distinct !{!25, !5}
!26 = distinct !{!26, !5}
!27 = distinct !{!27, !5}
!28 = distinct !{!28, !5}
!29 = distinct !{!29, !5}
!30 = distinct !{!30, !5}
!31 = !{ptr @run_kernel, ptr @run_plan}
!32 = distinct !{!32, !5}
!33 = distinct !{!33, !5}
!34 = distinct !{!34, !5}
!35 = distinct !{!35, !5}
!36 = distinct !{!36, !5}
!37 = distinct !{!37, !5}
!38 = distinct !{!38, !5}
!39 = distinct !{!39, !5}
!40 = distinct !{!40, !5}
!41 = distinct !{!41, !5}
!42 = distinct !{!42, !5}
