; Generated from ../c/runtime.c by `make native`. Do not edit.

%struct.PythonTable = type { ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr }
%struct.Worker = type { i8, %union.sem_t, i64, [80 x i8] }
%union.sem_t = type { i64, [24 x i8] }
%struct.Job = type { %struct.Loop, i64, i64, i32, i32, [80 x i8], [1024 x %struct.anon.0] }
%struct.Loop = type { ptr, ptr, i64 }
%struct.anon.0 = type { i64, [120 x i8] }
%struct.Call = type { ptr, ptr, ptr }
%struct.Parameter = type { ptr, ptr, i64, i32, %struct.ElementType, i32 }
%struct.ElementType = type { i8, i8, i16 }
%struct.Tensor = type { ptr, i32, i32, i32, %struct.ElementType, ptr, ptr, i64 }
%struct.timespec = type { i64, i64 }
%union.pthread_attr_t = type { i64, [48 x i8] }
%struct.Region = type { i32, i32, i64 }
%struct.cpu_set_t = type { [16 x i64] }

@pool_in_use = internal global ptr @run_on_own_pool, align 8
@tw_python_table = local_unnamed_addr constant %struct.PythonTable { ptr @call_with_arrays, ptr @pack_constants, ptr @time_runs, ptr @missing_feature, ptr @tilewright_free, ptr @tw_free_workspaces, ptr @run_on_own_pool, ptr @pool_in_use }, align 8
@pool_locked = internal global i8 0, align 128
@stopping = internal unnamed_addr global i8 0, align 128
@worker_count = internal unnamed_addr global i32 0, align 4
@workers = internal global [1024 x %struct.Worker] zeroinitializer, align 128
@.str = private unnamed_addr constant [59 x i8] c"this processor lacks %s, which the kernel was compiled for\00", align 1
@.str.1 = private unnamed_addr constant [46 x i8] c"the kernel takes %d tensors, but was given %d\00", align 1
@.str.2 = private unnamed_addr constant [15 x i8] c"argument %s %s\00", align 1
@.str.3 = private unnamed_addr constant [51 x i8] c"argument %s is an output, and overlaps argument %s\00", align 1
@.str.4 = private unnamed_addr constant [18 x i8] c"is not on the CPU\00", align 1
@.str.5 = private unnamed_addr constant [31 x i8] c"was given another element type\00", align 1
@.str.6 = private unnamed_addr constant [24 x i8] c"was given another shape\00", align 1
@.str.7 = private unnamed_addr constant [27 x i8] c"is not dense and row-major\00", align 1
@.str.8 = private unnamed_addr constant [39 x i8] c"is null, or not aligned to its element\00", align 1
@.str.9 = private unnamed_addr constant [3 x i8] c"%s\00", align 1
@.str.10 = private unnamed_addr constant [33 x i8] c"a gather's index is out of range\00", align 1
@.str.11 = private unnamed_addr constant [31 x i8] c"an integer was divided by zero\00", align 1
@.str.12 = private unnamed_addr constant [46 x i8] c"there is no memory for the kernel's workspace\00", align 1
@.str.13 = private unnamed_addr constant [68 x i8] c"a gather's index is out of range and an integer was divided by zero\00", align 1
@fork_handler_installed = internal unnamed_addr global i1 false, align 1
@openmp.0 = internal unnamed_addr global i32 0, align 8
@openmp.1 = internal unnamed_addr global i64 0, align 8
@openmp.2 = internal unnamed_addr global i64 0, align 8
@openmp.3 = internal unnamed_addr global i64 0, align 8
@openmp.4 = internal unnamed_addr global ptr null, align 8
@openmp.5 = internal unnamed_addr global ptr null, align 8
@openmp.6 = internal unnamed_addr global ptr null, align 8
@openmp.7 = internal unnamed_addr global ptr null, align 8
@worker_job = internal global %struct.Job zeroinitializer, align 128
@.str.14 = private unnamed_addr constant [14 x i8] c"GOMP_parallel\00", align 1
@.str.15 = private unnamed_addr constant [20 x i8] c"omp_get_max_threads\00", align 1
@.str.16 = private unnamed_addr constant [19 x i8] c"omp_get_thread_num\00", align 1
@.str.17 = private unnamed_addr constant [16 x i8] c"omp_in_parallel\00", align 1
@.str.18 = private unnamed_addr constant [16 x i8] c"/proc/self/stat\00", align 1
@openmp_job = internal global %struct.Job zeroinitializer, align 128
@switch.table.report.rel = private unnamed_addr constant [6 x i32] [i32 trunc (i64 sub (i64 ptrtoint (ptr @.str.10 to i64), i64 ptrtoint (ptr @switch.table.report.rel to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @.str.11 to i64), i64 ptrtoint (ptr @switch.table.report.rel to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @.str.13 to i64), i64 ptrtoint (ptr @switch.table.report.rel to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @.str.13 to i64), i64 ptrtoint (ptr @switch.table.report.rel to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @.str.13 to i64), i64 ptrtoint (ptr @switch.table.report.rel to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @.str.12 to i64), i64 ptrtoint (ptr @switch.table.report.rel to i64)) to i32)], align 4

; Function Attrs: nounwind optsize uwtable
define weak i32 @tw_parallel(ptr noundef %0, ptr noundef %1, i64 noundef %2, i32 noundef %3) local_unnamed_addr #0 {
  %5 = load ptr, ptr @pool_in_use, align 8
  %6 = tail call i32 %5(ptr noundef %0, ptr noundef %1, i64 noundef %2, i32 noundef %3) #17
  ret i32 %6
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
  tail call fastcc void @wake_workers(i32 noundef %5) #18
  %6 = load i32, ptr @worker_count, align 4
  %7 = icmp slt i32 %6, 1
  br i1 %7, label %17, label %8

8:                                                ; preds = %3, %8
  %9 = phi i64 [ %13, %8 ], [ 1, %3 ]
  %10 = getelementptr inbounds nuw [1024 x %struct.Worker], ptr @workers, i64 0, i64 %9, i32 2
  %11 = load i64, ptr %10, align 8
  %12 = tail call i32 @pthread_join(i64 noundef %11, ptr noundef null) #17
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
  %8 = tail call i32 @munmap(ptr noundef %5, i64 noundef %7) #17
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
  %2 = getelementptr inbounds nuw i8, ptr %0, i64 64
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
  tail call void @tilewright_free(ptr noundef nonnull %15) #18
  br label %6
}

; Function Attrs: nounwind optsize uwtable
define i32 @tw_call(ptr noundef %0, ptr noundef %1, ptr noundef %2, i32 noundef %3, ptr noundef %4) local_unnamed_addr #0 {
  %6 = alloca %struct.Call, align 8
  %7 = getelementptr inbounds nuw i8, ptr %0, i64 40
  %8 = load i32, ptr %7, align 8
  %9 = zext i32 %8 to i64
  %10 = alloca ptr, i64 %9, align 16
  call void @llvm.lifetime.start.p0(i64 24, ptr nonnull %6) #14
  store ptr %0, ptr %6, align 8
  %11 = getelementptr inbounds nuw i8, ptr %6, i64 8
  store ptr %10, ptr %11, align 8
  %12 = getelementptr inbounds nuw i8, ptr %6, i64 16
  store ptr %1, ptr %12, align 8
  %13 = call fastcc i32 @check_call(ptr noundef %6, ptr noundef %2, i32 noundef %3, i32 noundef 0, ptr noundef %4) #18
  %14 = icmp eq i32 %13, 0
  br i1 %14, label %15, label %18

15:                                               ; preds = %5
  %16 = call fastcc i32 @run_call(ptr noundef %6) #18
  %17 = call fastcc i32 @report(i32 noundef %16, ptr noundef %4) #18
  br label %18

18:                                               ; preds = %5, %15
  %19 = phi i32 [ %16, %15 ], [ %13, %5 ]
  call void @llvm.lifetime.end.p0(i64 24, ptr nonnull %6) #14
  ret i32 %19
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn
declare ptr @llvm.stacksave.p0() #4

; Function Attrs: nounwind optsize uwtable
define internal fastcc range(i32 0, 6) i32 @check_call(ptr nocapture noundef nonnull readonly %0, ptr noundef readonly %1, i32 noundef %2, i32 noundef range(i32 0, 2) %3, ptr noundef writeonly %4) unnamed_addr #0 {
  %6 = load ptr, ptr %0, align 8
  %7 = tail call ptr @missing_feature(ptr noundef %6) #18
  %8 = icmp eq ptr %7, null
  br i1 %8, label %13, label %9

9:                                                ; preds = %5
  %10 = icmp eq ptr %4, null
  br i1 %10, label %168, label %11

11:                                               ; preds = %9
  %12 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 256, ptr noundef nonnull @.str, ptr noundef nonnull %7) #17
  br label %168

13:                                               ; preds = %5
  %14 = icmp eq ptr %1, null
  %15 = select i1 %14, i32 0, i32 %2
  %16 = getelementptr inbounds nuw i8, ptr %6, i64 40
  %17 = load i32, ptr %16, align 8
  %18 = icmp eq i32 %15, %17
  br i1 %18, label %19, label %26

19:                                               ; preds = %13
  %20 = icmp sgt i32 %15, 0
  br i1 %20, label %21, label %168

21:                                               ; preds = %19
  %22 = getelementptr inbounds nuw i8, ptr %6, i64 48
  %23 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %24 = icmp eq i32 %3, 0
  %25 = zext nneg i32 %15 to i64
  br label %30

26:                                               ; preds = %13
  %27 = icmp eq ptr %4, null
  br i1 %27, label %168, label %28

28:                                               ; preds = %26
  %29 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 256, ptr noundef nonnull @.str.1, i32 noundef %17, i32 noundef %15) #17
  br label %168

30:                                               ; preds = %21, %165
  %31 = phi i64 [ 0, %21 ], [ %166, %165 ]
  %32 = load ptr, ptr %22, align 8
  %33 = getelementptr inbounds nuw %struct.Parameter, ptr %32, i64 %31
  %34 = load ptr, ptr %23, align 8
  %35 = getelementptr inbounds nuw ptr, ptr %34, i64 %31
  store ptr null, ptr %35, align 8
  br i1 %24, label %40, label %36

36:                                               ; preds = %30
  %37 = getelementptr inbounds nuw i8, ptr %33, i64 32
  %38 = load i32, ptr %37, align 8
  %39 = icmp eq i32 %38, 1
  br i1 %39, label %40, label %165

40:                                               ; preds = %36, %30
  %41 = getelementptr inbounds nuw %struct.Tensor, ptr %1, i64 %31
  %42 = getelementptr inbounds nuw i8, ptr %41, i64 8
  %43 = load i32, ptr %42, align 8
  switch i32 %43, label %120 [
    i32 1, label %44
    i32 3, label %44
  ]

44:                                               ; preds = %40, %40
  %45 = getelementptr inbounds nuw i8, ptr %33, i64 28
  %46 = load i32, ptr %45, align 4
  %47 = lshr i32 %46, 16
  %48 = getelementptr inbounds nuw i8, ptr %41, i64 20
  %49 = load i8, ptr %48, align 4
  %50 = trunc i32 %46 to i8
  %51 = icmp eq i8 %49, %50
  %52 = lshr i32 %46, 8
  %53 = trunc i32 %52 to i8
  br i1 %51, label %54, label %120

54:                                               ; preds = %44
  %55 = getelementptr inbounds nuw i8, ptr %41, i64 21
  %56 = load i8, ptr %55, align 1
  %57 = icmp eq i8 %56, %53
  br i1 %57, label %58, label %120

58:                                               ; preds = %54
  %59 = getelementptr inbounds nuw i8, ptr %41, i64 22
  %60 = load i16, ptr %59, align 2
  %61 = zext i16 %60 to i32
  %62 = icmp eq i32 %47, %61
  br i1 %62, label %63, label %120

63:                                               ; preds = %58
  %64 = getelementptr inbounds nuw i8, ptr %41, i64 16
  %65 = load i32, ptr %64, align 8
  %66 = getelementptr inbounds nuw i8, ptr %33, i64 24
  %67 = load i32, ptr %66, align 8
  %68 = icmp eq i32 %65, %67
  br i1 %68, label %69, label %120

69:                                               ; preds = %63
  %70 = icmp sgt i32 %65, 0
  br i1 %70, label %71, label %107

71:                                               ; preds = %69
  %72 = getelementptr inbounds nuw i8, ptr %41, i64 24
  %73 = load ptr, ptr %72, align 8
  %74 = icmp eq ptr %73, null
  br i1 %74, label %120, label %75

75:                                               ; preds = %71
  %76 = getelementptr inbounds nuw i8, ptr %33, i64 8
  %77 = load ptr, ptr %76, align 8
  %78 = zext nneg i32 %65 to i64
  br label %82

79:                                               ; preds = %82
  %80 = add nuw nsw i64 %83, 1
  %81 = icmp eq i64 %80, %78
  br i1 %81, label %89, label %82, !llvm.loop !7

82:                                               ; preds = %79, %75
  %83 = phi i64 [ 0, %75 ], [ %80, %79 ]
  %84 = getelementptr inbounds nuw i64, ptr %73, i64 %83
  %85 = load i64, ptr %84, align 8
  %86 = getelementptr inbounds nuw i64, ptr %77, i64 %83
  %87 = load i64, ptr %86, align 8
  %88 = icmp eq i64 %85, %87
  br i1 %88, label %79, label %120

89:                                               ; preds = %79
  %90 = getelementptr inbounds nuw i8, ptr %41, i64 32
  %91 = load ptr, ptr %90, align 8
  %92 = icmp eq ptr %91, null
  br i1 %92, label %107, label %93

93:                                               ; preds = %89, %104
  %94 = phi i64 [ %96, %104 ], [ %78, %89 ]
  %95 = phi i64 [ %105, %104 ], [ 1, %89 ]
  %96 = add nsw i64 %94, -1
  %97 = getelementptr inbounds nuw i64, ptr %73, i64 %96
  %98 = load i64, ptr %97, align 8
  %99 = icmp eq i64 %98, 1
  br i1 %99, label %104, label %100

100:                                              ; preds = %93
  %101 = getelementptr inbounds nuw i64, ptr %91, i64 %96
  %102 = load i64, ptr %101, align 8
  %103 = icmp eq i64 %102, %95
  br i1 %103, label %104, label %120

104:                                              ; preds = %100, %93
  %105 = mul nsw i64 %98, %95
  %106 = icmp samesign ult i64 %94, 2
  br i1 %106, label %107, label %93, !llvm.loop !8

107:                                              ; preds = %104, %89, %69
  %108 = load ptr, ptr %41, align 8
  %109 = icmp eq ptr %108, null
  br i1 %109, label %120, label %110

110:                                              ; preds = %107
  %111 = getelementptr inbounds nuw i8, ptr %41, i64 40
  %112 = load i64, ptr %111, align 8
  %113 = getelementptr inbounds nuw i8, ptr %108, i64 %112
  %114 = lshr i8 %53, 3
  %115 = zext nneg i8 %114 to i64
  %116 = add nsw i64 %115, -1
  %117 = ptrtoint ptr %113 to i64
  %118 = and i64 %116, %117
  %119 = icmp eq i64 %118, 0
  br i1 %119, label %126, label %120

120:                                              ; preds = %40, %58, %107, %110, %54, %44, %71, %63, %82, %100
  %121 = phi ptr [ @.str.7, %100 ], [ @.str.6, %82 ], [ @.str.4, %40 ], [ @.str.5, %58 ], [ @.str.8, %107 ], [ @.str.8, %110 ], [ @.str.5, %54 ], [ @.str.5, %44 ], [ @.str.6, %71 ], [ @.str.6, %63 ]
  %122 = icmp eq ptr %4, null
  br i1 %122, label %168, label %123

123:                                              ; preds = %120
  %124 = load ptr, ptr %33, align 8
  %125 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 256, ptr noundef nonnull @.str.2, ptr noundef %124, ptr noundef nonnull %121) #17
  br label %168

126:                                              ; preds = %110
  %127 = load ptr, ptr %23, align 8
  %128 = getelementptr inbounds nuw ptr, ptr %127, i64 %31
  store ptr %113, ptr %128, align 8
  %129 = getelementptr inbounds nuw i8, ptr %33, i64 32
  %130 = load i32, ptr %129, align 8
  %131 = icmp eq i32 %130, 2
  br i1 %131, label %132, label %165

132:                                              ; preds = %126
  %133 = load ptr, ptr %0, align 8
  %134 = getelementptr inbounds nuw i8, ptr %133, i64 48
  %135 = load ptr, ptr %134, align 8
  %136 = load ptr, ptr %23, align 8
  %137 = getelementptr inbounds nuw ptr, ptr %136, i64 %31
  %138 = load ptr, ptr %137, align 8
  %139 = ptrtoint ptr %138 to i64
  %140 = getelementptr inbounds nuw %struct.Parameter, ptr %135, i64 %31, i32 2
  %141 = load i64, ptr %140, align 8
  %142 = add i64 %141, %139
  %143 = icmp eq i64 %31, 0
  br i1 %143, label %165, label %144

144:                                              ; preds = %132, %156
  %145 = phi i64 [ %157, %156 ], [ 0, %132 ]
  %146 = getelementptr inbounds nuw ptr, ptr %136, i64 %145
  %147 = load ptr, ptr %146, align 8
  %148 = ptrtoint ptr %147 to i64
  %149 = icmp ugt i64 %142, %148
  br i1 %149, label %150, label %156

150:                                              ; preds = %144
  %151 = getelementptr inbounds nuw %struct.Parameter, ptr %135, i64 %145
  %152 = getelementptr inbounds nuw i8, ptr %151, i64 16
  %153 = load i64, ptr %152, align 8
  %154 = add i64 %153, %148
  %155 = icmp ugt i64 %154, %139
  br i1 %155, label %159, label %156

156:                                              ; preds = %150, %144
  %157 = add nuw nsw i64 %145, 1
  %158 = icmp eq i64 %157, %31
  br i1 %158, label %165, label %144, !llvm.loop !9

159:                                              ; preds = %150
  %160 = icmp eq ptr %4, null
  br i1 %160, label %168, label %161

161:                                              ; preds = %159
  %162 = load ptr, ptr %33, align 8
  %163 = load ptr, ptr %151, align 8
  %164 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 256, ptr noundef nonnull @.str.3, ptr noundef %162, ptr noundef %163) #17
  br label %168

165:                                              ; preds = %156, %132, %126, %36
  %166 = add nuw nsw i64 %31, 1
  %167 = icmp eq i64 %166, %25
  br i1 %167, label %168, label %30, !llvm.loop !10

168:                                              ; preds = %165, %19, %120, %123, %159, %161, %28, %26, %11, %9
  %169 = phi i32 [ 5, %9 ], [ 5, %11 ], [ 4, %26 ], [ 4, %28 ], [ 4, %161 ], [ 4, %159 ], [ 4, %123 ], [ 4, %120 ], [ 0, %19 ], [ 0, %165 ]
  ret i32 %169
}

; Function Attrs: nofree nounwind optsize uwtable
define internal fastcc noundef i32 @report(i32 noundef returned %0, ptr noundef writeonly %1) unnamed_addr #5 {
  %3 = icmp eq i32 %0, 0
  %4 = icmp eq ptr %1, null
  %5 = or i1 %3, %4
  br i1 %5, label %16, label %6

6:                                                ; preds = %2
  %7 = add i32 %0, -1
  %8 = icmp ult i32 %7, 6
  br i1 %8, label %9, label %13

9:                                                ; preds = %6
  %10 = zext nneg i32 %7 to i64
  %11 = shl i64 %10, 2
  %12 = call ptr @llvm.load.relative.i64(ptr @switch.table.report.rel, i64 %11)
  br label %13

13:                                               ; preds = %6, %9
  %14 = phi ptr [ %12, %9 ], [ @.str.13, %6 ]
  %15 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %1, i64 noundef 256, ptr noundef nonnull @.str.9, ptr noundef nonnull %14) #17
  br label %16

16:                                               ; preds = %13, %2
  ret i32 %0
}

; Function Attrs: nounwind optsize uwtable
define internal fastcc i32 @run_call(ptr nocapture noundef nonnull readonly %0) unnamed_addr #0 {
  %2 = load ptr, ptr %0, align 8
  %3 = getelementptr inbounds nuw i8, ptr %2, i64 8
  %4 = getelementptr inbounds nuw i8, ptr %2, i64 64
  br label %8

5:                                                ; preds = %8
  %6 = add nuw nsw i64 %9, 1
  %7 = icmp eq i64 %6, 8
  br i1 %7, label %15, label %8, !llvm.loop !11

8:                                                ; preds = %5, %1
  %9 = phi i64 [ 0, %1 ], [ %6, %5 ]
  %10 = getelementptr inbounds nuw [8 x ptr], ptr %4, i64 0, i64 %9
  %11 = atomicrmw xchg ptr %10, i64 0 acquire, align 8
  %12 = icmp eq i64 %11, 0
  br i1 %12, label %5, label %13

13:                                               ; preds = %8
  %14 = inttoptr i64 %11 to ptr
  br label %22

15:                                               ; preds = %5
  %16 = getelementptr inbounds nuw i8, ptr %2, i64 24
  %17 = load i64, ptr %16, align 8
  %18 = getelementptr inbounds nuw i8, ptr %2, i64 32
  %19 = load i64, ptr %18, align 8
  %20 = add nsw i64 %19, %17
  %21 = tail call fastcc ptr @allocate(i64 noundef %20) #18
  br label %22

22:                                               ; preds = %13, %15
  %23 = phi ptr [ %21, %15 ], [ %14, %13 ]
  %24 = icmp eq ptr %23, null
  br i1 %24, label %59, label %25

25:                                               ; preds = %22
  %26 = getelementptr inbounds nuw i8, ptr %0, i64 16
  %27 = load ptr, ptr %26, align 8
  %28 = icmp eq ptr %27, null
  br i1 %28, label %29, label %39

29:                                               ; preds = %25
  %30 = getelementptr inbounds nuw i8, ptr %2, i64 24
  %31 = load i64, ptr %30, align 8
  %32 = getelementptr inbounds i8, ptr %23, i64 %31
  %33 = getelementptr inbounds nuw i8, ptr %2, i64 16
  %34 = load ptr, ptr %33, align 8
  %35 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %36 = load ptr, ptr %35, align 8
  %37 = tail call i32 %34(ptr noundef %36, ptr noundef nonnull %23, ptr noundef nonnull %32) #17
  %38 = icmp eq i32 %37, 0
  br i1 %38, label %39, label %45

39:                                               ; preds = %25, %29
  %40 = phi ptr [ %32, %29 ], [ %27, %25 ]
  %41 = load ptr, ptr %3, align 8
  %42 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %43 = load ptr, ptr %42, align 8
  %44 = tail call i32 %41(ptr noundef %43, ptr noundef nonnull %23, ptr noundef %40) #17
  br label %45

45:                                               ; preds = %39, %29
  %46 = phi i32 [ %44, %39 ], [ %37, %29 ]
  %47 = load ptr, ptr %0, align 8
  %48 = getelementptr inbounds nuw i8, ptr %47, i64 64
  %49 = ptrtoint ptr %23 to i64
  br label %53

50:                                               ; preds = %53
  %51 = add nuw nsw i64 %54, 1
  %52 = icmp eq i64 %51, 8
  br i1 %52, label %58, label %53, !llvm.loop !12

53:                                               ; preds = %50, %45
  %54 = phi i64 [ 0, %45 ], [ %51, %50 ]
  %55 = getelementptr inbounds nuw [8 x ptr], ptr %48, i64 0, i64 %54
  %56 = cmpxchg ptr %55, i64 0, i64 %49 release monotonic, align 8
  %57 = extractvalue { i64, i1 } %56, 1
  br i1 %57, label %59, label %50

58:                                               ; preds = %50
  tail call void @tilewright_free(ptr noundef nonnull %23) #18
  br label %59

59:                                               ; preds = %53, %58, %22
  %60 = phi i32 [ 6, %22 ], [ %46, %58 ], [ %46, %53 ]
  ret i32 %60
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn
declare void @llvm.stackrestore.p0(ptr) #4

; Function Attrs: nounwind optsize uwtable
define i32 @tw_bind(ptr noundef %0, ptr nocapture noundef writeonly initializes((0, 8)) %1, ptr noundef %2, i32 noundef %3, ptr noundef %4) local_unnamed_addr #0 {
  %6 = alloca %struct.Call, align 8
  %7 = getelementptr inbounds nuw i8, ptr %0, i64 40
  %8 = load i32, ptr %7, align 8
  %9 = zext i32 %8 to i64
  %10 = alloca ptr, i64 %9, align 16
  call void @llvm.lifetime.start.p0(i64 24, ptr nonnull %6) #14
  store ptr %0, ptr %6, align 8
  %11 = getelementptr inbounds nuw i8, ptr %6, i64 8
  store ptr %10, ptr %11, align 8
  %12 = getelementptr inbounds nuw i8, ptr %6, i64 16
  store ptr null, ptr %12, align 8
  store ptr null, ptr %1, align 8
  %13 = call fastcc i32 @check_call(ptr noundef %6, ptr noundef %2, i32 noundef %3, i32 noundef 1, ptr noundef %4) #18
  %14 = icmp eq i32 %13, 0
  br i1 %14, label %15, label %18

15:                                               ; preds = %5
  %16 = call i32 @pack_constants(ptr noundef nonnull %0, ptr noundef nonnull %10, ptr noundef nonnull %1) #18
  %17 = call fastcc i32 @report(i32 noundef %16, ptr noundef %4) #18
  br label %18

18:                                               ; preds = %5, %15
  %19 = phi i32 [ %16, %15 ], [ %13, %5 ]
  call void @llvm.lifetime.end.p0(i64 24, ptr nonnull %6) #14
  ret i32 %19
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @pack_constants(ptr nocapture noundef %0, ptr noundef %1, ptr nocapture noundef writeonly %2) #0 {
  %4 = getelementptr inbounds nuw i8, ptr %0, i64 32
  %5 = load i64, ptr %4, align 8
  %6 = tail call fastcc ptr @allocate(i64 noundef %5) #18
  %7 = icmp eq ptr %6, null
  br i1 %7, label %46, label %8

8:                                                ; preds = %3
  %9 = getelementptr inbounds nuw i8, ptr %0, i64 64
  br label %13

10:                                               ; preds = %13
  %11 = add nuw nsw i64 %14, 1
  %12 = icmp eq i64 %11, 8
  br i1 %12, label %20, label %13, !llvm.loop !11

13:                                               ; preds = %10, %8
  %14 = phi i64 [ 0, %8 ], [ %11, %10 ]
  %15 = getelementptr inbounds nuw [8 x ptr], ptr %9, i64 0, i64 %14
  %16 = atomicrmw xchg ptr %15, i64 0 acquire, align 8
  %17 = icmp eq i64 %16, 0
  br i1 %17, label %10, label %18

18:                                               ; preds = %13
  %19 = inttoptr i64 %16 to ptr
  br label %26

20:                                               ; preds = %10
  %21 = getelementptr inbounds nuw i8, ptr %0, i64 24
  %22 = load i64, ptr %21, align 8
  %23 = load i64, ptr %4, align 8
  %24 = add nsw i64 %23, %22
  %25 = tail call fastcc ptr @allocate(i64 noundef %24) #18
  br label %26

26:                                               ; preds = %20, %18
  %27 = phi ptr [ %25, %20 ], [ %19, %18 ]
  %28 = icmp eq ptr %27, null
  br i1 %28, label %46, label %29

29:                                               ; preds = %26
  %30 = getelementptr inbounds nuw i8, ptr %0, i64 16
  %31 = load ptr, ptr %30, align 8
  %32 = tail call i32 %31(ptr noundef %1, ptr noundef nonnull %27, ptr noundef nonnull %6) #17
  %33 = ptrtoint ptr %27 to i64
  br label %37

34:                                               ; preds = %37
  %35 = add nuw nsw i64 %38, 1
  %36 = icmp eq i64 %35, 8
  br i1 %36, label %42, label %37, !llvm.loop !12

37:                                               ; preds = %34, %29
  %38 = phi i64 [ 0, %29 ], [ %35, %34 ]
  %39 = getelementptr inbounds nuw [8 x ptr], ptr %9, i64 0, i64 %38
  %40 = cmpxchg ptr %39, i64 0, i64 %33 release monotonic, align 8
  %41 = extractvalue { i64, i1 } %40, 1
  br i1 %41, label %43, label %34

42:                                               ; preds = %34
  tail call void @tilewright_free(ptr noundef nonnull %27) #18
  br label %43

43:                                               ; preds = %37, %42
  %44 = icmp eq i32 %32, 0
  br i1 %44, label %45, label %46

45:                                               ; preds = %43
  store ptr %6, ptr %2, align 8
  br label %48

46:                                               ; preds = %3, %26, %43
  %47 = phi i32 [ %32, %43 ], [ 6, %26 ], [ 6, %3 ]
  tail call void @tilewright_free(ptr noundef %6) #18
  br label %48

48:                                               ; preds = %46, %45
  %49 = phi i32 [ %47, %46 ], [ 0, %45 ]
  ret i32 %49
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @call_with_arrays(ptr nocapture noundef readonly %0, ptr noundef %1) #0 {
  %3 = alloca %struct.Call, align 8
  %4 = load ptr, ptr %0, align 8
  %5 = getelementptr inbounds nuw i8, ptr %4, i64 40
  %6 = load i32, ptr %5, align 8
  %7 = getelementptr inbounds nuw i8, ptr %0, i64 40
  %8 = load ptr, ptr %7, align 8
  %9 = tail call i64 %8(ptr noundef %1) #17
  %10 = sext i32 %6 to i64
  %11 = icmp eq i64 %9, %10
  br i1 %11, label %12, label %97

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
  %27 = tail call ptr %26(ptr noundef %1, i64 noundef %25) #17
  %28 = getelementptr inbounds nuw %struct.Tensor, ptr %15, i64 %25
  %29 = load i64, ptr %21, align 8
  %30 = getelementptr inbounds i8, ptr %27, i64 %29
  %31 = getelementptr inbounds i8, ptr %30, i64 -8
  %32 = load ptr, ptr %31, align 8
  %33 = load ptr, ptr %22, align 8
  %34 = icmp eq ptr %32, %33
  br i1 %34, label %35, label %95

35:                                               ; preds = %24
  %36 = load ptr, ptr %0, align 8
  %37 = getelementptr inbounds nuw i8, ptr %36, i64 48
  %38 = load ptr, ptr %37, align 8
  %39 = getelementptr inbounds nuw %struct.Parameter, ptr %38, i64 %25
  %40 = getelementptr inbounds nuw i8, ptr %30, i64 40
  %41 = load ptr, ptr %40, align 8
  %42 = getelementptr inbounds i8, ptr %41, i64 %29
  %43 = getelementptr inbounds nuw i8, ptr %39, i64 32
  %44 = load i32, ptr %43, align 8
  %45 = icmp eq i32 %44, 2
  %46 = getelementptr inbounds nuw i8, ptr %30, i64 48
  %47 = load i32, ptr %46, align 8
  %48 = select i1 %45, i32 -1026, i32 -2
  %49 = or i32 %48, %47
  %50 = icmp eq i32 %49, -1
  br i1 %50, label %51, label %95

51:                                               ; preds = %35
  %52 = load ptr, ptr %42, align 8
  %53 = load ptr, ptr %23, align 8
  %54 = getelementptr inbounds nuw ptr, ptr %53, i64 %25
  %55 = load ptr, ptr %54, align 8
  %56 = icmp eq ptr %52, %55
  br i1 %56, label %57, label %95

57:                                               ; preds = %51
  %58 = getelementptr inbounds nuw i8, ptr %42, i64 10
  %59 = load i8, ptr %58, align 2
  %60 = icmp eq i8 %59, 62
  br i1 %60, label %95, label %61

61:                                               ; preds = %57
  %62 = load ptr, ptr %30, align 8
  %63 = getelementptr inbounds nuw i8, ptr %30, i64 8
  %64 = load i32, ptr %63, align 8
  %65 = getelementptr inbounds nuw i8, ptr %39, i64 28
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
  br i1 %76, label %77, label %24, !llvm.loop !13

77:                                               ; preds = %61, %17
  %78 = phi ptr [ %18, %17 ], [ %36, %61 ]
  %79 = alloca ptr, i64 %13, align 16
  call void @llvm.lifetime.start.p0(i64 24, ptr nonnull %3) #14
  store ptr %78, ptr %3, align 8
  %80 = getelementptr inbounds nuw i8, ptr %3, i64 8
  store ptr %79, ptr %80, align 8
  %81 = getelementptr inbounds nuw i8, ptr %3, i64 16
  %82 = getelementptr inbounds nuw i8, ptr %0, i64 8
  %83 = load ptr, ptr %82, align 8
  store ptr %83, ptr %81, align 8
  %84 = call fastcc i32 @check_call(ptr noundef %3, ptr noundef nonnull %15, i32 noundef %6, i32 noundef 0, ptr noundef null) #18
  %85 = icmp eq i32 %84, 0
  br i1 %85, label %86, label %93

86:                                               ; preds = %77
  %87 = getelementptr inbounds nuw i8, ptr %0, i64 56
  %88 = load ptr, ptr %87, align 8
  %89 = call ptr %88() #17
  %90 = call fastcc i32 @run_call(ptr noundef %3) #18
  %91 = getelementptr inbounds nuw i8, ptr %0, i64 64
  %92 = load ptr, ptr %91, align 8
  call void %92(ptr noundef %89) #17
  br label %93

93:                                               ; preds = %77, %86
  %94 = phi i32 [ %90, %86 ], [ 4, %77 ]
  call void @llvm.lifetime.end.p0(i64 24, ptr nonnull %3) #14
  br label %95

95:                                               ; preds = %57, %51, %35, %24, %93
  %96 = phi i32 [ %94, %93 ], [ 4, %24 ], [ 4, %35 ], [ 4, %51 ], [ 4, %57 ]
  call void @llvm.stackrestore.p0(ptr %14)
  br label %97

97:                                               ; preds = %2, %95
  %98 = phi i32 [ %96, %95 ], [ 4, %2 ]
  ret i32 %98
}

; Function Attrs: nounwind optsize uwtable
define internal i32 @time_runs(ptr noundef %0, ptr noundef %1, ptr noundef %2, i64 noundef %3, ptr nocapture noundef writeonly %4) #0 {
  %6 = alloca %struct.timespec, align 8
  %7 = alloca %struct.timespec, align 8
  %8 = alloca %struct.Call, align 8
  call void @llvm.lifetime.start.p0(i64 24, ptr nonnull %8) #14
  store ptr %0, ptr %8, align 8
  %9 = getelementptr inbounds nuw i8, ptr %8, i64 8
  store ptr %1, ptr %9, align 8
  %10 = getelementptr inbounds nuw i8, ptr %8, i64 16
  store ptr %2, ptr %10, align 8
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %7) #14
  %11 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %7) #17
  %12 = load i64, ptr %7, align 8
  %13 = getelementptr inbounds nuw i8, ptr %7, i64 8
  %14 = load i64, ptr %13, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %7) #14
  br label %15

15:                                               ; preds = %15, %5
  %16 = phi i64 [ %3, %5 ], [ %19, %15 ]
  %17 = call fastcc i32 @run_call(ptr noundef %8) #18
  %18 = icmp eq i32 %17, 0
  %19 = add nsw i64 %16, -1
  %20 = icmp sgt i64 %16, 1
  %21 = select i1 %18, i1 %20, i1 false
  br i1 %21, label %15, label %22, !llvm.loop !14

22:                                               ; preds = %15
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %6) #14
  %23 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %6) #17
  %24 = load i64, ptr %6, align 8
  %25 = getelementptr inbounds nuw i8, ptr %6, i64 8
  %26 = load i64, ptr %25, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %6) #14
  %27 = sub i64 %24, %12
  %28 = mul i64 %27, 1000000000
  %29 = sub i64 %26, %14
  %30 = add i64 %29, %28
  store i64 %30, ptr %4, align 8
  call void @llvm.lifetime.end.p0(i64 24, ptr nonnull %8) #14
  ret i32 %17
}

; Function Attrs: nounwind optsize uwtable
define internal ptr @missing_feature(ptr nocapture noundef %0) #0 {
  %2 = alloca [4 x i32], align 16
  %3 = alloca [4 x i32], align 16
  %4 = alloca [4 x i32], align 16
  %5 = getelementptr inbounds nuw i8, ptr %0, i64 56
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
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %4) #14
  call void @tw_cpuid(i32 noundef %18, i32 noundef 0, ptr noundef nonnull %4) #17
  %19 = load i32, ptr %4, align 16
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %4) #14
  %20 = icmp ugt i32 %17, %19
  br i1 %20, label %42, label %21

21:                                               ; preds = %14
  %22 = getelementptr inbounds nuw i8, ptr %15, i64 24
  %23 = load i32, ptr %22, align 8
  %24 = icmp eq i32 %23, 0
  br i1 %24, label %33, label %25

25:                                               ; preds = %21
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %3) #14
  call void @tw_cpuid(i32 noundef 1, i32 noundef 0, ptr noundef nonnull %3) #17
  %26 = load i32, ptr %13, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %3) #14
  %27 = and i32 %26, 134217728
  %28 = icmp eq i32 %27, 0
  br i1 %28, label %42, label %29

29:                                               ; preds = %25
  %30 = call i32 @tw_read_xcr0() #17
  %31 = and i32 %30, %23
  %32 = icmp eq i32 %31, %23
  br i1 %32, label %33, label %42

33:                                               ; preds = %29, %21
  %34 = load i32, ptr %16, align 8
  %35 = getelementptr inbounds nuw i8, ptr %15, i64 12
  %36 = load i32, ptr %35, align 4
  %37 = getelementptr inbounds nuw i8, ptr %15, i64 16
  %38 = load i32, ptr %37, align 8
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %2) #14
  call void @tw_cpuid(i32 noundef %34, i32 noundef %36, ptr noundef nonnull %2) #17
  %39 = zext i32 %38 to i64
  %40 = getelementptr inbounds nuw [4 x i32], ptr %2, i64 0, i64 %39
  %41 = load i32, ptr %40, align 4
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %2) #14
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
  br i1 %54, label %55, label %14, !llvm.loop !15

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
  call void @llvm.lifetime.start.p0(i64 24, ptr nonnull %12) #14
  store ptr %0, ptr %12, align 8
  %13 = getelementptr inbounds nuw i8, ptr %12, i64 8
  store ptr %1, ptr %13, align 8
  %14 = getelementptr inbounds nuw i8, ptr %12, i64 16
  store i64 %2, ptr %14, align 8
  %15 = sext i32 %3 to i64
  %16 = tail call noundef i64 @llvm.smin.i64(i64 %15, i64 %2)
  %17 = tail call noundef i64 @llvm.smin.i64(i64 %16, i64 1024)
  %18 = icmp slt i64 %16, 2
  br i1 %18, label %26, label %19

19:                                               ; preds = %4
  %20 = atomicrmw xchg ptr @pool_locked, i8 1 acquire, align 128
  %21 = trunc i8 %20 to i1
  br i1 %21, label %22, label %38

22:                                               ; preds = %19
  %23 = load i64, ptr %14, align 8
  %24 = load ptr, ptr %12, align 8
  %25 = load ptr, ptr %13, align 8
  br label %26

26:                                               ; preds = %22, %4
  %27 = phi ptr [ %25, %22 ], [ %1, %4 ]
  %28 = phi ptr [ %24, %22 ], [ %0, %4 ]
  %29 = phi i64 [ %23, %22 ], [ %2, %4 ]
  %30 = icmp sgt i64 %29, 0
  br i1 %30, label %31, label %202

31:                                               ; preds = %26, %31
  %32 = phi i64 [ %36, %31 ], [ 0, %26 ]
  %33 = phi i32 [ %35, %31 ], [ 0, %26 ]
  %34 = tail call i32 %28(ptr noundef %27, i64 noundef %32, i32 noundef 0) #17
  %35 = or i32 %34, %33
  %36 = add nuw nsw i64 %32, 1
  %37 = icmp eq i64 %36, %29
  br i1 %37, label %202, label %31, !llvm.loop !16

38:                                               ; preds = %19
  %39 = trunc nuw i64 %17 to i32
  %40 = load i1, ptr @fork_handler_installed, align 1
  br i1 %40, label %43, label %41

41:                                               ; preds = %38
  %42 = tail call i32 @pthread_atfork(ptr noundef null, ptr noundef null, ptr noundef nonnull @reset_after_fork) #17
  store i1 true, ptr @fork_handler_installed, align 1
  br label %43

43:                                               ; preds = %41, %38
  %44 = load i32, ptr @openmp.0, align 8
  %45 = icmp eq i32 %44, 0
  br i1 %45, label %46, label %108

46:                                               ; preds = %43
  %47 = load i32, ptr @worker_count, align 4
  %48 = icmp sgt i32 %47, 0
  br i1 %48, label %49, label %52

49:                                               ; preds = %46
  %50 = load atomic i8, ptr getelementptr inbounds nuw (i8, ptr @workers, i64 128) monotonic, align 128
  %51 = trunc i8 %50 to i1
  br i1 %51, label %52, label %106

52:                                               ; preds = %49, %46
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %11) #14
  %53 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %11) #17
  %54 = load i64, ptr %11, align 8
  %55 = mul nsw i64 %54, 1000000000
  %56 = getelementptr inbounds nuw i8, ptr %11, i64 8
  %57 = load i64, ptr %56, align 8
  %58 = add nsw i64 %55, %57
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %11) #14
  %59 = load i64, ptr @openmp.1, align 8
  %60 = icmp slt i64 %58, %59
  br i1 %60, label %106, label %61

61:                                               ; preds = %52
  %62 = add nsw i64 %58, 20000000
  store i64 %62, ptr @openmp.1, align 8
  %63 = icmp eq ptr @dlsym, null
  br i1 %63, label %64, label %65

64:                                               ; preds = %61
  store ptr null, ptr @openmp.4, align 8
  br label %106

65:                                               ; preds = %61
  %66 = call ptr @dlsym(ptr noundef null, ptr noundef nonnull @.str.14) #17
  store ptr %66, ptr @openmp.4, align 8
  %67 = icmp eq ptr %66, null
  br i1 %67, label %106, label %68

68:                                               ; preds = %65
  %69 = call ptr @dlsym(ptr noundef null, ptr noundef nonnull @.str.15) #17
  store ptr %69, ptr @openmp.5, align 8
  %70 = call ptr @dlsym(ptr noundef null, ptr noundef nonnull @.str.16) #17
  store ptr %70, ptr @openmp.6, align 8
  %71 = call ptr @dlsym(ptr noundef null, ptr noundef nonnull @.str.17) #17
  store ptr %71, ptr @openmp.7, align 8
  %72 = load ptr, ptr @openmp.5, align 8
  %73 = icmp ne ptr %72, null
  %74 = load ptr, ptr @openmp.6, align 8
  %75 = icmp ne ptr %74, null
  %76 = select i1 %73, i1 %75, i1 false
  %77 = icmp ne ptr %71, null
  %78 = select i1 %76, i1 %77, i1 false
  br i1 %78, label %79, label %104

79:                                               ; preds = %68
  call void @llvm.lifetime.start.p0(i64 256, ptr nonnull %10) #14
  call void @llvm.memset.p0.i64(ptr noundef nonnull align 16 dereferenceable(256) %10, i8 0, i64 256, i1 false)
  %80 = call i32 (ptr, i32, ...) @open(ptr noundef nonnull @.str.18, i32 noundef 524288) #17
  %81 = icmp slt i32 %80, 0
  br i1 %81, label %97, label %82

82:                                               ; preds = %79
  %83 = call i64 @read(i32 noundef %80, ptr noundef nonnull %10, i64 noundef 255) #17
  %84 = call i32 @close(i32 noundef %80) #17
  %85 = call ptr @strrchr(ptr noundef nonnull dereferenceable(1) %10, i32 noundef 41) #19
  %86 = icmp eq ptr %85, null
  br i1 %86, label %97, label %88

87:                                               ; preds = %88
  br i1 %94, label %98, label %97

88:                                               ; preds = %82, %88
  %89 = phi i32 [ %93, %88 ], [ 2, %82 ]
  %90 = phi ptr [ %92, %88 ], [ %85, %82 ]
  %91 = getelementptr inbounds nuw i8, ptr %90, i64 1
  %92 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %91, i32 noundef 32) #19
  %93 = add nuw nsw i32 %89, 1
  %94 = icmp ne ptr %92, null
  %95 = icmp samesign ult i32 %89, 8
  %96 = select i1 %94, i1 %95, i1 false
  br i1 %96, label %88, label %87, !llvm.loop !17

97:                                               ; preds = %87, %82, %79
  call void @llvm.lifetime.end.p0(i64 256, ptr nonnull %10) #14
  br label %103

98:                                               ; preds = %87
  %99 = call i64 @strtoul(ptr nocapture noundef nonnull %92, ptr noundef null, i32 noundef 10) #17
  %100 = freeze i64 %99
  %101 = and i64 %100, 64
  %102 = icmp eq i64 %101, 0
  call void @llvm.lifetime.end.p0(i64 256, ptr nonnull %10) #14
  br i1 %102, label %104, label %103

103:                                              ; preds = %98, %97
  br label %104

104:                                              ; preds = %103, %98, %68
  %105 = phi i32 [ 2, %68 ], [ 2, %103 ], [ 1, %98 ]
  store i32 %105, ptr @openmp.0, align 8
  br label %108

106:                                              ; preds = %65, %64, %52, %49
  %107 = load i32, ptr @openmp.0, align 8
  br label %108

108:                                              ; preds = %106, %104, %43
  %109 = phi i32 [ %107, %106 ], [ %44, %43 ], [ %105, %104 ]
  %110 = icmp eq i32 %109, 1
  br i1 %110, label %111, label %171

111:                                              ; preds = %108
  %112 = load ptr, ptr @openmp.7, align 8
  %113 = call i32 %112() #17
  %114 = icmp eq i32 %113, 0
  br i1 %114, label %127, label %115

115:                                              ; preds = %111
  %116 = load i64, ptr %14, align 8
  %117 = load ptr, ptr %12, align 8
  %118 = load ptr, ptr %13, align 8
  %119 = icmp sgt i64 %116, 0
  br i1 %119, label %120, label %200

120:                                              ; preds = %115, %120
  %121 = phi i64 [ %125, %120 ], [ 0, %115 ]
  %122 = phi i32 [ %124, %120 ], [ 0, %115 ]
  %123 = call i32 %117(ptr noundef %118, i64 noundef %121, i32 noundef 0) #17
  %124 = or i32 %123, %122
  %125 = add nuw nsw i64 %121, 1
  %126 = icmp eq i64 %125, %116
  br i1 %126, label %200, label %120, !llvm.loop !16

127:                                              ; preds = %111
  %128 = load ptr, ptr @openmp.5, align 8
  %129 = call i32 %128() #17
  %130 = icmp slt i32 %129, %39
  br i1 %130, label %171, label %131

131:                                              ; preds = %127
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %9) #14
  %132 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %9) #17
  %133 = load i64, ptr %9, align 8
  %134 = mul nsw i64 %133, 1000000000
  %135 = getelementptr inbounds nuw i8, ptr %9, i64 8
  %136 = load i64, ptr %135, align 8
  %137 = add nsw i64 %134, %136
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %9) #14
  %138 = load i64, ptr @openmp.3, align 8
  %139 = icmp slt i64 %137, %138
  br i1 %139, label %171, label %140

140:                                              ; preds = %131
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %8) #14
  store i32 %39, ptr %8, align 8
  %141 = getelementptr inbounds nuw i8, ptr %8, i64 4
  store i32 0, ptr %141, align 4
  %142 = getelementptr inbounds nuw i8, ptr %8, i64 8
  store i64 0, ptr %142, align 8
  call fastcc void @publish_job(ptr noundef nonnull @openmp_job, ptr noundef nonnull readonly %12, i32 noundef %39) #18
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %7) #14
  %143 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %7) #17
  %144 = load i64, ptr %7, align 8
  %145 = mul nsw i64 %144, 1000000000
  %146 = getelementptr inbounds nuw i8, ptr %7, i64 8
  %147 = load i64, ptr %146, align 8
  %148 = add nsw i64 %145, %147
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %7) #14
  %149 = load ptr, ptr @openmp.4, align 8
  call void %149(ptr noundef nonnull @openmp_thread_main, ptr noundef nonnull %8, i32 noundef 0, i32 noundef 0) #17
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %6) #14
  %150 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %6) #17
  %151 = load i64, ptr %6, align 8
  %152 = mul nsw i64 %151, 1000000000
  %153 = getelementptr inbounds nuw i8, ptr %6, i64 8
  %154 = load i64, ptr %153, align 8
  %155 = add nsw i64 %152, %154
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %6) #14
  %156 = load i64, ptr %142, align 8
  %157 = add i64 %148, %156
  %158 = sub i64 %155, %157
  %159 = icmp sgt i64 %158, 1000000
  br i1 %159, label %160, label %169

160:                                              ; preds = %140
  %161 = load i64, ptr @openmp.2, align 8
  %162 = sub nsw i64 %148, %161
  %163 = icmp slt i64 %162, 20000000
  br i1 %163, label %164, label %168

164:                                              ; preds = %160
  %165 = shl nsw i64 %158, 5
  %166 = call i64 @llvm.umin.i64(i64 %165, i64 250000000)
  %167 = add nsw i64 %166, %155
  store i64 %167, ptr @openmp.3, align 8
  br label %168

168:                                              ; preds = %164, %160
  store i64 %155, ptr @openmp.2, align 8
  br label %169

169:                                              ; preds = %168, %140
  %170 = load i32, ptr %141, align 4
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %8) #14
  br label %200

171:                                              ; preds = %131, %127, %108
  %172 = load i32, ptr @worker_count, align 4
  %173 = add nsw i32 %172, 1
  %174 = icmp slt i32 %173, %39
  br i1 %174, label %175, label %196

175:                                              ; preds = %171, %189
  %176 = phi i32 [ %191, %189 ], [ %173, %171 ]
  call void @llvm.lifetime.start.p0(i64 56, ptr nonnull %5) #14
  %177 = sext i32 %176 to i64
  %178 = getelementptr inbounds [1024 x %struct.Worker], ptr @workers, i64 0, i64 %177
  %179 = getelementptr inbounds nuw i8, ptr %178, i64 8
  %180 = call i32 @sem_init(ptr noundef nonnull %179, i32 noundef 0, i32 noundef 0) #17
  %181 = call i32 @pthread_attr_init(ptr noundef nonnull %5) #17
  %182 = call i32 @pthread_attr_setstacksize(ptr noundef nonnull %5, i64 noundef 8388608) #17
  %183 = getelementptr inbounds nuw i8, ptr %178, i64 40
  %184 = inttoptr i64 %177 to ptr
  %185 = call i32 @pthread_create(ptr noundef nonnull %183, ptr noundef nonnull %5, ptr noundef nonnull @worker_main, ptr noundef %184) #17
  %186 = call i32 @pthread_attr_destroy(ptr noundef nonnull %5) #17
  %187 = icmp eq i32 %185, 0
  call void @llvm.lifetime.end.p0(i64 56, ptr nonnull %5) #14
  %188 = load i32, ptr @worker_count, align 4
  br i1 %187, label %189, label %193

189:                                              ; preds = %175
  %190 = add nsw i32 %188, 1
  store i32 %190, ptr @worker_count, align 4
  %191 = add nsw i32 %188, 2
  %192 = icmp slt i32 %191, %39
  br i1 %192, label %175, label %193, !llvm.loop !18

193:                                              ; preds = %189, %175
  %194 = phi i32 [ %190, %189 ], [ %188, %175 ]
  %195 = add nsw i32 %194, 1
  br label %196

196:                                              ; preds = %193, %171
  %197 = phi i32 [ %195, %193 ], [ %173, %171 ]
  %198 = call i32 @llvm.smin.i32(i32 %39, i32 %197)
  call fastcc void @publish_job(ptr noundef nonnull @worker_job, ptr noundef nonnull readonly %12, i32 noundef %198) #18
  call fastcc void @wake_workers(i32 noundef %198) #18
  call fastcc void @work_on_job(ptr noundef nonnull @worker_job, i32 noundef 0, i32 noundef %198) #18
  %199 = call fastcc i32 @finish_job(ptr noundef nonnull @worker_job) #18
  br label %200

200:                                              ; preds = %120, %115, %169, %196
  %201 = phi i32 [ %199, %196 ], [ %170, %169 ], [ 0, %115 ], [ %124, %120 ]
  store atomic i8 0, ptr @pool_locked release, align 128
  br label %202

202:                                              ; preds = %31, %26, %200
  %203 = phi i32 [ %201, %200 ], [ 0, %26 ], [ %35, %31 ]
  call void @llvm.lifetime.end.p0(i64 24, ptr nonnull %12) #14
  ret i32 %203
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
  %16 = tail call i32 @sem_post(ptr noundef nonnull %15) #17
  br label %17

17:                                               ; preds = %6, %11, %14
  %18 = add nuw nsw i64 %7, 1
  %19 = icmp eq i64 %18, %4
  br i1 %19, label %5, label %6, !llvm.loop !19
}

; Function Attrs: optsize
declare i32 @pthread_join(i64 noundef, ptr noundef) local_unnamed_addr #6

; Function Attrs: nounwind optsize
declare i32 @sem_post(ptr noundef) local_unnamed_addr #3

; Function Attrs: nofree nounwind optsize
declare noundef i32 @snprintf(ptr noalias nocapture noundef writeonly, i64 noundef, ptr nocapture noundef readonly, ...) local_unnamed_addr #7

; Function Attrs: nounwind optsize uwtable
define internal fastcc ptr @allocate(i64 noundef %0) unnamed_addr #0 {
  %2 = icmp ugt i64 %0, 524287
  %3 = select i1 %2, i64 -2097152, i64 -64
  %4 = select i1 %2, i64 2097152, i64 64
  %5 = add nsw i64 %4, -1
  %6 = add i64 %5, %0
  %7 = and i64 %6, %3
  %8 = add i64 %7, %4
  %9 = tail call ptr @mmap(ptr noundef null, i64 noundef %8, i32 noundef 3, i32 noundef 34, i32 noundef -1, i64 noundef 0) #17
  %10 = icmp eq ptr %9, inttoptr (i64 -1 to ptr)
  br i1 %10, label %19, label %11

11:                                               ; preds = %1
  %12 = getelementptr inbounds nuw i8, ptr %9, i64 16
  %13 = getelementptr inbounds nuw i8, ptr %12, i64 %5
  %14 = tail call align 64 ptr @llvm.ptrmask.p0.i64(ptr nonnull %13, i64 %3)
  %15 = getelementptr inbounds i8, ptr %14, i64 -16
  store ptr %9, ptr %15, align 16
  %16 = getelementptr inbounds i8, ptr %14, i64 -8
  store i64 %8, ptr %16, align 8
  br i1 %2, label %17, label %19

17:                                               ; preds = %11
  %18 = tail call i32 @madvise(ptr noundef %14, i64 noundef range(i64 0, -63) %7, i32 noundef 14) #17
  br label %19

19:                                               ; preds = %11, %17, %1
  %20 = phi ptr [ null, %1 ], [ %14, %17 ], [ %14, %11 ]
  ret ptr %20
}

; Function Attrs: nounwind optsize
declare ptr @mmap(ptr noundef, i64 noundef, i32 noundef, i32 noundef, i32 noundef, i64 noundef) local_unnamed_addr #3

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare ptr @llvm.ptrmask.p0.i64(ptr, i64) #8

; Function Attrs: nounwind optsize
declare i32 @madvise(ptr noundef, i64 noundef, i32 noundef) local_unnamed_addr #3

; Function Attrs: nounwind optsize
declare i32 @clock_gettime(i32 noundef, ptr noundef) local_unnamed_addr #3

; Function Attrs: optsize
declare void @tw_cpuid(i32 noundef, i32 noundef, ptr noundef) local_unnamed_addr #6

; Function Attrs: optsize
declare i32 @tw_read_xcr0() local_unnamed_addr #6

; Function Attrs: nounwind optsize
declare i32 @pthread_atfork(ptr noundef, ptr noundef, ptr noundef) local_unnamed_addr #3

; Function Attrs: nofree norecurse nounwind optsize memory(readwrite, argmem: none, inaccessiblemem: none) uwtable
define internal void @reset_after_fork() #9 {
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
  br i1 %11, label %12, label %6, !llvm.loop !20

12:                                               ; preds = %6, %0
  store i32 0, ptr @worker_count, align 4
  store i32 2, ptr @openmp.0, align 8
  store atomic i8 0, ptr @pool_locked release, align 128
  ret void
}

; Function Attrs: nounwind optsize
declare extern_weak ptr @dlsym(ptr noundef, ptr noundef) #3

; Function Attrs: mustprogress nocallback nofree nounwind willreturn memory(argmem: write)
declare void @llvm.memset.p0.i64(ptr nocapture writeonly, i8, i64, i1 immarg) #10

; Function Attrs: nofree optsize
declare noundef i32 @open(ptr nocapture noundef readonly, i32 noundef, ...) local_unnamed_addr #11

; Function Attrs: nofree optsize
declare noundef i64 @read(i32 noundef, ptr nocapture noundef, i64 noundef) local_unnamed_addr #11

; Function Attrs: optsize
declare i32 @close(i32 noundef) local_unnamed_addr #6

; Function Attrs: mustprogress nofree nounwind optsize willreturn memory(argmem: read)
declare ptr @strrchr(ptr noundef, i32 noundef) local_unnamed_addr #12

; Function Attrs: mustprogress nofree nounwind optsize willreturn memory(argmem: read)
declare ptr @strchr(ptr noundef, i32 noundef) local_unnamed_addr #12

; Function Attrs: mustprogress nofree nounwind optsize willreturn
declare i64 @strtoul(ptr noundef readonly, ptr nocapture noundef, i32 noundef) local_unnamed_addr #13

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
  %15 = tail call i32 @sched_getcpu() #17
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
  br i1 %34, label %21, label %22, !llvm.loop !21
}

; Function Attrs: nounwind optsize uwtable
define internal void @openmp_thread_main(ptr nocapture noundef %0) #0 {
  %2 = alloca %struct.timespec, align 8
  %3 = alloca %struct.timespec, align 8
  %4 = load ptr, ptr @openmp.6, align 8
  %5 = tail call i32 %4() #17
  %6 = icmp eq i32 %5, 0
  br i1 %6, label %7, label %24

7:                                                ; preds = %1
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %3) #14
  %8 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %3) #17
  %9 = load i64, ptr %3, align 8
  %10 = getelementptr inbounds nuw i8, ptr %3, i64 8
  %11 = load i64, ptr %10, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %3) #14
  %12 = load i32, ptr %0, align 8
  call fastcc void @work_on_job(ptr noundef nonnull @openmp_job, i32 noundef 0, i32 noundef %12) #18
  %13 = call fastcc i32 @finish_job(ptr noundef nonnull @openmp_job) #18
  %14 = getelementptr inbounds nuw i8, ptr %0, i64 4
  store i32 %13, ptr %14, align 4
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %2) #14
  %15 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %2) #17
  %16 = load i64, ptr %2, align 8
  %17 = getelementptr inbounds nuw i8, ptr %2, i64 8
  %18 = load i64, ptr %17, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %2) #14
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
  tail call fastcc void @move_off_core(i32 noundef %28) #18
  %29 = load i32, ptr %0, align 8
  tail call fastcc void @work_on_job(ptr noundef nonnull @openmp_job, i32 noundef %5, i32 noundef %29) #18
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
  %64 = tail call i32 %58(ptr noundef %59, i64 noundef %62, i32 noundef %1) #17
  %65 = or i32 %64, %63
  %66 = add i64 %62, 1
  %67 = icmp eq i64 %66, %56
  br i1 %67, label %68, label %61, !llvm.loop !16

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
  br i1 %93, label %94, label %10, !llvm.loop !22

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
  %13 = tail call i32 @sched_yield() #17
  br label %14

14:                                               ; preds = %8, %12
  %15 = add i32 %9, 1
  %16 = load atomic i64, ptr %2 acquire, align 32
  %17 = icmp eq i64 %16, 0
  br i1 %17, label %5, label %8, !llvm.loop !23
}

; Function Attrs: nounwind optsize uwtable
define internal fastcc void @move_off_core(i32 noundef %0) unnamed_addr #0 {
  %2 = alloca %struct.cpu_set_t, align 8
  %3 = alloca %struct.cpu_set_t, align 8
  call void @llvm.lifetime.start.p0(i64 128, ptr nonnull %2) #14
  %4 = icmp ugt i32 %0, 1023
  br i1 %4, label %22, label %5

5:                                                ; preds = %1
  %6 = tail call i32 @sched_getcpu() #17
  %7 = icmp eq i32 %6, %0
  br i1 %7, label %8, label %22

8:                                                ; preds = %5
  %9 = call i32 @sched_getaffinity(i32 noundef 0, i64 noundef 128, ptr noundef nonnull %2) #17
  %10 = icmp eq i32 %9, 0
  br i1 %10, label %11, label %22

11:                                               ; preds = %8
  call void @llvm.lifetime.start.p0(i64 128, ptr nonnull %3) #14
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
  %20 = call i32 @sched_setaffinity(i32 noundef 0, i64 noundef 128, ptr noundef nonnull %3) #17
  %21 = call i32 @sched_setaffinity(i32 noundef 0, i64 noundef 128, ptr noundef nonnull %2) #17
  call void @llvm.lifetime.end.p0(i64 128, ptr nonnull %3) #14
  br label %22

22:                                               ; preds = %8, %1, %5, %11
  call void @llvm.lifetime.end.p0(i64 128, ptr nonnull %2) #14
  ret void
}

; Function Attrs: nounwind optsize
declare i32 @sched_yield() local_unnamed_addr #3

; Function Attrs: nounwind
declare void @llvm.x86.sse2.pause() #14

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
  br i1 %7, label %90, label %8

8:                                                ; preds = %1
  %9 = getelementptr inbounds nuw i8, ptr %3, i64 8
  %10 = shl i64 %4, 32
  %11 = ashr exact i64 %10, 32
  %12 = getelementptr inbounds [1024 x %struct.anon.0], ptr getelementptr inbounds nuw (i8, ptr @worker_job, i64 128), i64 0, i64 %11
  %13 = getelementptr inbounds nuw i8, ptr %2, i64 8
  %14 = getelementptr inbounds [1024 x %struct.Worker], ptr @workers, i64 0, i64 %11
  %15 = getelementptr inbounds nuw i8, ptr %14, i64 8
  br label %16

16:                                               ; preds = %8, %87
  %17 = load atomic i32, ptr getelementptr inbounds nuw (i8, ptr @worker_job, i64 44) monotonic, align 4
  call fastcc void @move_off_core(i32 noundef %17) #18
  br label %18

18:                                               ; preds = %60, %16
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %3) #14
  %19 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %3) #17
  %20 = load i64, ptr %3, align 8
  %21 = mul nsw i64 %20, 1000000000
  %22 = load i64, ptr %9, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %3) #14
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
  br i1 %33, label %60, label %34

34:                                               ; preds = %18, %49
  %35 = phi i32 [ %50, %49 ], [ 1, %18 ]
  call void @llvm.x86.sse2.pause()
  %36 = and i32 %35, 127
  %37 = icmp eq i32 %36, 0
  br i1 %37, label %38, label %49

38:                                               ; preds = %34
  %39 = call i32 @sched_yield() #17
  %40 = load atomic i8, ptr @stopping monotonic, align 128
  %41 = trunc nuw i8 %40 to i1
  br i1 %41, label %62, label %42

42:                                               ; preds = %38
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %2) #14
  %43 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %2) #17
  %44 = load i64, ptr %2, align 8
  %45 = mul nsw i64 %44, 1000000000
  %46 = load i64, ptr %13, align 8
  %47 = add nsw i64 %45, %46
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %2) #14
  %48 = icmp slt i64 %47, %24
  br i1 %48, label %49, label %62

49:                                               ; preds = %42, %34
  %50 = add i32 %35, 1
  %51 = load atomic i64, ptr %12 monotonic, align 128
  %52 = lshr i64 %51, 48
  %53 = trunc nuw nsw i64 %52 to i32
  %54 = icmp slt i32 %5, %53
  %55 = lshr i64 %51, 24
  %56 = xor i64 %55, %51
  %57 = and i64 %56, 16777215
  %58 = icmp ne i64 %57, 0
  %59 = and i1 %54, %58
  br i1 %59, label %60, label %34

60:                                               ; preds = %49, %18
  %61 = phi i32 [ %27, %18 ], [ %53, %49 ]
  call fastcc void @work_on_job(ptr noundef nonnull @worker_job, i32 noundef %5, i32 noundef %61) #18
  br label %18, !llvm.loop !24

62:                                               ; preds = %38, %42
  store atomic i8 1, ptr %14 monotonic, align 128
  fence seq_cst
  %63 = load atomic i64, ptr %12 monotonic, align 128
  %64 = lshr i64 %63, 48
  %65 = trunc nuw nsw i64 %64 to i32
  %66 = icmp sge i32 %5, %65
  %67 = lshr i64 %63, 24
  %68 = xor i64 %67, %63
  %69 = and i64 %68, 16777215
  %70 = icmp eq i64 %69, 0
  %71 = or i1 %66, %70
  br i1 %71, label %72, label %75

72:                                               ; preds = %62
  %73 = load atomic i8, ptr @stopping monotonic, align 128
  %74 = trunc nuw i8 %73 to i1
  br i1 %74, label %75, label %83

75:                                               ; preds = %72, %62
  %76 = load atomic i8, ptr %14 monotonic, align 128
  %77 = trunc i8 %76 to i1
  br i1 %77, label %78, label %83

78:                                               ; preds = %75
  %79 = atomicrmw xchg ptr %14, i8 0 monotonic, align 128
  %80 = trunc i8 %79 to i1
  br i1 %80, label %81, label %83

81:                                               ; preds = %78
  %82 = call i32 @sem_post(ptr noundef nonnull %15) #17
  br label %83

83:                                               ; preds = %81, %78, %75, %72
  br label %84

84:                                               ; preds = %83, %84
  %85 = call i32 @sem_wait(ptr noundef nonnull %15) #17
  %86 = icmp eq i32 %85, 0
  br i1 %86, label %87, label %84, !llvm.loop !25

87:                                               ; preds = %84
  %88 = load atomic i8, ptr @stopping monotonic, align 128
  %89 = trunc nuw i8 %88 to i1
  br i1 %89, label %90, label %16, !llvm.loop !26

90:                                               ; preds = %87, %1
  ret ptr null
}

; Function Attrs: nounwind optsize
declare i32 @pthread_attr_destroy(ptr noundef) local_unnamed_addr #3

; Function Attrs: nounwind optsize
declare i32 @sem_init(ptr noundef, i32 noundef, i32 noundef) local_unnamed_addr #3

; Function Attrs: optsize
declare i32 @sem_wait(ptr noundef) local_unnamed_addr #6

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.smin.i64(i64, i64) #15

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i64 @llvm.umin.i64(i64, i64) #15

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i32 @llvm.smin.i32(i32, i32) #15

; Function Attrs: nocallback nofree nosync nounwind willreturn memory(argmem: read)
declare ptr @llvm.load.relative.i64(ptr, i64) #16

attributes #0 = { nounwind optsize uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #1 = { mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite) }
attributes #2 = { mustprogress nocallback nofree nounwind willreturn memory(argmem: readwrite) }
attributes #3 = { nounwind optsize "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #4 = { mustprogress nocallback nofree nosync nounwind willreturn }
attributes #5 = { nofree nounwind optsize uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #6 = { optsize "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #7 = { nofree nounwind optsize "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #8 = { mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none) }
attributes #9 = { nofree norecurse nounwind optsize memory(readwrite, argmem: none, inaccessiblemem: none) uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #10 = { mustprogress nocallback nofree nounwind willreturn memory(argmem: write) }
attributes #11 = { nofree optsize "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #12 = { mustprogress nofree nounwind optsize willreturn memory(argmem: read) "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #13 = { mustprogress nofree nounwind optsize willreturn "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #14 = { nounwind }
attributes #15 = { nocallback nofree nosync nounwind speculatable willreturn memory(none) }
attributes #16 = { nocallback nofree nosync nounwind willreturn memory(argmem: read) }
attributes #17 = { nounwind optsize }
attributes #18 = { optsize }
attributes #19 = { nounwind optsize willreturn memory(read) }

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
